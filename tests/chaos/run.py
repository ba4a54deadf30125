"""One run of the fault suite."""

import time
from dataclasses import dataclass

from tests.chaos.checker import Checker, EventChecker, FanChecker, MixedChecker
from tests.chaos.faults import FAULTS
from tests.chaos.load import EventLoad, Load, QueuedLoad
from tests.chaos.world import World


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


def run(cluster, folder, delivery, faults, dice, *, requests=0, rate, replicas=3, release=None):
    """Goes on until the faults are over and that many requests are sent. A fifth go to the pipeline.

    A tenth as many again are events, as many fan out, and as many meet queues and variants, unless the services start
    as a release.
    """
    with World(cluster, folder, delivery, replicas, release) as world:
        settings = world.bus.settings
        with (
            Load(settings, "inferbus.single.requests", rate * 0.8) as single,
            Load(settings, "inferbus.chain.requests", rate * 0.2) as chain,
            EventLoad(settings, "orders", 0 if release else rate * 0.1) as events,
            Load(settings, "inferbus.fan.requests", 0 if release else rate * 0.1) as fan,
            QueuedLoad(settings, "inferbus.mixed.requests", 0 if release else rate * 0.1) as mixed,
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
        }
        if not release:
            checkers["events"] = EventChecker(settings, events.acknowledged, exactly_once=once)
            checkers["fan"] = FanChecker(settings, "fan", fan.acknowledged, stages=2, exactly_once=once)
            checkers["mixed"] = MixedChecker(settings, mixed.acknowledged, exactly_once=once)
        for checker in checkers.values():
            checker.read(patience=120, is_drained=world.is_drained)
        world.note_crashes()
    return Report(
        acknowledged=sum(len(load.acknowledged) for load in (single, chain, events, fan, mixed)),
        errors=sum(len(+checker.errors) for checker in checkers.values()),
        repeated=sum(len(checker.repeated) for checker in checkers.values()),
        broken={
            f"{name}: {promise}": numbers
            for name, checker in checkers.items()
            for promise, numbers in checker.broken_promises().items()
        },
        crashes=world.crashes,
        resident=world.resident,
        cancelled=0 if release else len(checkers["mixed"].cancelled),
        served_by={} if release else dict(+checkers["mixed"].variants),
    )
