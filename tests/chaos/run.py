"""One run of the fault suite."""

import time
from dataclasses import dataclass

from tests.chaos.checker import Checker, EventChecker, FanChecker, MixedChecker
from tests.chaos.faults import FAULTS
from tests.chaos.jobs import JobLoad
from tests.chaos.load import EventLoad, Load, QueuedLoad
from tests.chaos.streams import StreamChecker, StreamLoad
from tests.chaos.tables import SOURCE, TableChecker, TableLoad
from tests.chaos.world import World
from tests.support.waiting import wait_for


@dataclass
class Report:
    acknowledged: int
    errors: int
    repeated: int
    broken: dict
    crashes: list
    resident: dict
    cancelled: int
    served_by: dict
    table_keys: int
    superseded: int
    streams: int
    jobs: int


def run(cluster, folder, delivery, faults, dice, *, requests=0, rate, replicas=3, release=None):
    """Goes on until the faults are over and that many requests are sent. A fifth go to the pipeline.

    A tenth as many again are events, as many fan out, as many meet queues and variants, and as many change a table,
    and half as many are streamed. Batch jobs run beside them. The last three are left out
    if the services start as a release.
    """
    with World(cluster, folder, delivery, replicas, release) as world:
        settings = world.bus.settings
        with (
            JobLoad(world) as jobs,
            Load(settings, "inferbus.single.requests", rate * 0.8) as single,
            Load(settings, "inferbus.chain.requests", rate * 0.2) as chain,
            EventLoad(settings, "orders", rate * 0.1) as events,
            Load(settings, "inferbus.fan.requests", rate * 0.1) as fan,
            QueuedLoad(settings, "inferbus.mixed.requests", rate * 0.1) as mixed,
            TableLoad(settings, SOURCE, 0 if release else rate * 0.1) as changes,
            StreamLoad(settings, "inferbus.talker.requests", 0 if release else rate * 0.05) as talks,
        ):
            for number, name in enumerate(faults, start=1):
                time.sleep(dice.uniform(0.5, 2.5))
                print(f"{time.strftime('%X')} fault {number}, after {single.sent + chain.sent:,}: {name}", flush=True)
                FAULTS[name][0](world, dice)
                world.note_crashes()
            while single.sent + chain.sent < requests:
                time.sleep(0.5)
        once = delivery == "exactly-once"
        checkers = {
            "single": Checker(settings, "single", single.acknowledged, exactly_once=once),
            "chain": Checker(settings, "chain", chain.acknowledged, stages=2, exactly_once=once),
            "events": EventChecker(settings, events.acknowledged, exactly_once=once),
            "fan": FanChecker(settings, "fan", fan.acknowledged, stages=2, exactly_once=once),
            "mixed": MixedChecker(settings, mixed.acknowledged, exactly_once=once),
        }
        if not release:
            checkers["talker"] = StreamChecker(settings, talks.acknowledged, exactly_once=once)
        for checker in checkers.values():
            checker.read(patience=120, is_drained=world.is_drained)
        of_jobs = {} if release else {f"jobs: {promise}": found for promise, found in jobs.broken_promises().items()}
        tables = {} if release else _check_tables(world, exactly_once=once and "rescored" not in faults)
        world.note_crashes()
    return Report(
        acknowledged=sum(len(load.acknowledged) for load in (single, chain, events, fan, mixed, changes, talks)),
        errors=sum(len(+checker.errors) for checker in checkers.values()),
        repeated=sum(len(checker.repeated) for checker in checkers.values()),
        broken={
            f"{name}: {promise}": numbers
            for name, checker in (checkers | tables).items()
            for promise, numbers in checker.broken_promises().items()
        }
        | of_jobs,
        crashes=world.crashes,
        resident=world.resident,
        cancelled=len(checkers["mixed"].cancelled),
        served_by=dict(+checkers["mixed"].variants),
        table_keys=max((checker.keys for checker in tables.values()), default=0),
        superseded=sum(checker.superseded for checker in tables.values()),
        streams=0 if release else len(checkers["talker"].chunks),
        jobs=len(jobs.acknowledged),
    )


def _check_tables(world, *, exactly_once):
    """A last replay, to a model that refuses nothing of it, leaves each key with the score of its newest change."""
    world.set_mood("healed")
    wait_for(lambda: not world.is_rescoring(), "a rescore to end", 300)
    wait_for(world.is_drained, "the services to catch up", 300)
    wait_for(world.replay, "a replay", 300)
    wait_for(world.is_drained, "the replay to be served", 300)
    names = "table", "tables"
    return {name: TableChecker(world.bus.settings, name, exactly_once=exactly_once).read(60) for name in names}
