"""Earlier stages admit only what later ones can finish in time."""

import asyncio
from random import Random

import msgspec
import pytest

from inferbus_schemas.result import Result
from tests.support.stub import rows

ONE_AT_A_TIME = {"max_batch": 16, "concurrency": 1}
CAPACITY, SECONDS, WARM_UP = 16 / 0.208, 10, 4
LAYOUTS = {
    "first": {"slow": {}, "x": {}, "y": {}},
    "middle": {"x": {}, "slow": {}, "y": {}},
    "last": {"x": {}, "y": {}, "slow": {}},
    "parallel": {"x": {}, "look": {"parallel": {"y": {}, "slow": {}}}},
    "each": {"x": {}, "slow": {"each": "x.predictions", "input": "{instances: [item]}"}},
}


def offer(sim, models, layout, load, replicas=1):
    """Goodput, and the shares of requests dropped and of model time wasted."""
    for name, (call, row) in {"slow": (0.08, 0.008), "x": (0.008, 0.0008), "y": (0.008, 0.0008)}.items():
        models[name].latency = 0
        models[name].behaviour = lambda each, call=call, row=row: asyncio.sleep(call + row * len(each.rows))
    stages = {name: own | ONE_AT_A_TIME for name, own in LAYOUTS[layout].items()}
    for topic in (sim.requests, *(sim.topic(f"stage.{name}") for name in list(stages)[1:])):
        sim.create(topic, replicas)
    services = [*sim.pipeline(models, stages, deadline="2s").values()]
    services += [sim.start_step(index, models) for index in range(len(stages)) for _ in range(replicas - 1)]
    sim.wait(10)
    dice, began, sent, items = Random(1), sim.now_ms, 0, 4 if layout == "each" else 1
    capacity = CAPACITY * replicas / items
    while sim.now_ms < began + SECONDS * 1000:
        sim.wait(dice.expovariate(load * capacity))
        sim.send(rows(*range(dice.randint(1, 2 * items - 1))), sent := sent + 1, key=str(sent))
    results = [msgspec.convert(each, Result) for each in sim.results.by_id(sent).values()]
    window = range(began + WARM_UP * 1000, began + SECONDS * 1000)
    measured = [result for result in results if result.arrival_ms in window]
    wasted, used = (sum(each.model_ms for one in measured if one.ok == ok for each in one.timings) for ok in (0, 1))
    served = sum(result.timings[-1].items or 1 for result in results if result.ok and result.finished_ms in window)
    dropped = sum(not result.ok for result in measured) / len(measured)
    return served / items / (SECONDS - WARM_UP) / capacity, dropped, wasted / (wasted + used)


@pytest.mark.slow
@pytest.mark.parametrize(("layout", "load"), list(zip(LAYOUTS, (2, 2, 4, 2, 4), strict=True)))
def test_under_overload_the_slow_stage_stays_busy_and_little_model_time_is_wasted(sim, models, layout, load):
    goodput, _, wasted = offer(sim, models, layout, load)
    assert goodput > 0.9 and wasted < 0.1


@pytest.mark.parametrize("layout", LAYOUTS)
def test_below_capacity_nothing_is_dropped(sim, models, layout):
    assert offer(sim, models, layout, 0.7)[1] == 0


@pytest.mark.slow
def test_replicas_share_the_slow_stage_s_capacity(sim, models):
    goodput, _, wasted = offer(sim, models, "last", 3, replicas=2)
    assert goodput > 0.9 and wasted < 0.1
