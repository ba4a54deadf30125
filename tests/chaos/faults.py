"""The faults. Each returns once its cause is removed, without waiting for the services to recover."""

import json
import shutil
import signal
import time
from contextlib import ExitStack

from inferbus.control.state import ControlState
from inferbus_schemas.control import Cancel, Pause, Share
from tests.chaos.load import CANCELLED
from tests.chaos.world import FORWARDER, GATEWAY, WORKER

NAMES = "single", "chain", "fan", "mixed"


def victim(world, dice):
    # The first replica is never ended, so that one process shows its memory over the whole run.
    return dice.choice(list(world.services)[1:])


def sigkill(world, dice):
    service = victim(world, dice)
    service.kill()
    world.start(world.services.pop(service))


def gateway_and_workers_lost(world, dice):
    """All at once, and the workers' disks with them."""
    lost = [*world.running(GATEWAY), *world.running(WORKER)]
    for service in lost:
        service.kill()
        if service.disk:
            shutil.rmtree(service.disk)
    for service in lost:
        world.start(world.services.pop(service))


def sigterm(world, dice):
    world.start(world.stop(victim(world, dice)))


def sigstop(world, dice):
    """For longer than the session, so that it wakes to find its partitions gone."""
    process = dice.choice(list(world.services)).process
    process.send_signal(signal.SIGSTOP)
    time.sleep(dice.uniform(5, 8))
    process.send_signal(signal.SIGCONT)


def replica_joins_and_leaves(world, dice):
    service = world.start(dice.choice([FORWARDER, *world.services.values()]))
    service.wait_for_log("serving |the console", timeout=180)
    time.sleep(dice.uniform(0, 2))
    world.stop(service)


def rollout(to_release):
    """Replaces the services from the oldest on, as Kubernetes would. Each shares its group with its successor."""

    def fault(world, dice):
        for service, command in list(world.services.items()):
            world.start(command, world.release if to_release else None).wait_for_log("serving ", timeout=180)
            time.sleep(dice.uniform(2, 4))
            world.stop(service)

    return fault


def cut_off(world, dice, links, pid=None):
    """Sometimes for less than a session, and sometimes for more."""
    with ExitStack() as stack:
        for link in links:
            stack.enter_context(link.cut(pid))
        time.sleep(dice.uniform(3, 8))


def service_cut_off(world, dice):
    """It still reaches its model, so it goes on working for partitions that it has lost."""
    cut_off(world, dice, world.cluster.links, dice.choice(list(world.services)).process.pid)


def broker_killed(world, dice):
    world.wait_until_replicated()
    node = dice.choice(world.cluster.nodes)
    node.kill()
    time.sleep(dice.uniform(0, 3))
    node.start()


def all_brokers_killed(world, dice):
    world.wait_until_replicated()
    world.cluster.kill()
    time.sleep(dice.uniform(0, 3))
    world.cluster.start()


def model_down(world, dice):
    world.kill_model()
    time.sleep(dice.uniform(0, 2))
    world.start_model()


def in_mood(mood, longest):
    def fault(world, dice):
        world.set_mood(mood)
        time.sleep(dice.uniform(longest / 2, longest))
        world.set_mood("well")

    return fault


def partition_added(world, dice):
    world.add_partition(dice.choice([*(f"inferbus.{name}.requests" for name in NAMES), "orders"]))


def results_refused(world, dice):
    with world.only_described(dice.choice([*(f"inferbus.{name}.results" for name in NAMES), "orders.flagged"])):
        time.sleep(dice.uniform(1, 4))


def paused(world, dice):
    """A queue's own pause outlasts its name's, and ends as `resume --all` ends it."""
    name, state = dice.choice(NAMES), ControlState()

    def command(entries):
        for entry in entries:
            state.add(entry)
            world.command(name, entry)

    command(Pause(True, 0, queue=queue) for queue in (["bulk", None] if name == "mixed" else [None]))
    time.sleep(dice.uniform(1, 4))
    command(state.resumes(0))
    if state.pauses:
        time.sleep(1)
        command(state.resumes(0, ends_all=True))


def cancelled(world, dice):
    """While a queue is paused, so that some of its requests are in memory and some in Kafka."""
    world.command("mixed", Pause(True, 0, queue="bulk"))
    time.sleep(dice.uniform(3, 5))
    world.command("mixed", Cancel(f"{dice.random()}", round(time.time() * 1000), [*map(str, CANCELLED)]))
    world.command("mixed", Pause(False, 0, queue="bulk"))


def replayed(world, dice):
    """Most of the dead letters are of changes that newer ones have superseded."""
    world.set_mood("healed")
    world.replay()
    time.sleep(dice.uniform(0, 2))
    world.set_mood("well")


def rescored(world, dice):
    """It goes on through the faults that follow."""
    world.rescore()


def traffic_moved(world, dice):
    world.command("mixed", Share("canary", dice.choice([10, 50, 100]), round(time.time() * 1000)))


def config_changed(world, dice):
    """Every service of one name drains and starts again. The file is wrong for a while first."""
    file = world.bus.folder / "inferbus.yaml"
    config, name = json.loads(file.read_text()), dice.choice(NAMES)
    for step in [config["models"][name]] if name in config["models"] else config["pipelines"][name]["stages"]:
        step["max_batch"] = 96 - step["max_batch"]
    whole = json.dumps(config)
    file.write_text(whole[: len(whole) // 2])
    time.sleep(dice.uniform(0, 2))
    file.write_text(whole)
    time.sleep(dice.uniform(1, 3))


# How often each comes in one turn of the schedule.
FAULTS = {
    "SIGKILL": (sigkill, 5),
    "gateway and workers lost": (gateway_and_workers_lost, 1),
    "SIGTERM": (sigterm, 2),
    "SIGSTOP": (sigstop, 3),
    "replica joins and leaves": (replica_joins_and_leaves, 3),
    "broker killed": (broker_killed, 2),
    "all brokers killed": (all_brokers_killed, 1),
    "model down": (model_down, 2),
    "model slow": (in_mood("slow", 3), 1),
    "model hangs": (in_mood("hanging", 6), 1),
    "model answers garbage": (in_mood("garbled", 2), 2),
    "partition added": (partition_added, 1),
    "results refused": (results_refused, 2),
    "service cut off from Kafka": (service_cut_off, 2),
    "broker cut off": (lambda world, dice: cut_off(world, dice, [dice.choice(world.cluster.links)]), 1),
    "all brokers cut off": (lambda world, dice: cut_off(world, dice, world.cluster.links), 1),
    "model cut off": (lambda world, dice: cut_off(world, dice, [world.model_link]), 1),
    "paused and resumed": (paused, 1),
    "cancelled": (cancelled, 1),
    "replayed": (replayed, 2),
    "rescored": (rescored, 1),
    "traffic moved": (traffic_moved, 1),
    "config changed": (config_changed, 2),
    "upgrade": (rollout(to_release=False), 0),
    "rollback": (rollout(to_release=True), 0),
}
# A group's oldest member leads it. So the release leads during the upgrade, and this code during the rollback.
UPGRADE = ["upgrade", "SIGKILL", "rollback", "SIGKILL", "upgrade"]


def schedule(count, dice):
    turn = [name for name, (_, times) in FAULTS.items() for _ in range(times)]
    names = []
    while len(names) < count:
        names += dice.sample(turn, len(turn))
    return names[:count]
