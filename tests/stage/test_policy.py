"""The policy, driven through the real scheduler by a simulated clock."""

from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from inferbus.backends.decide.breaker import Checkup
from inferbus.backends.decide.latency import Latency
from inferbus.backends.decide.scheduler import Scheduler
from inferbus.config import StepSettings
from inferbus.payload.media import Body
from inferbus_schemas.stages import Report
from inferbus_stage.downstream import Downstream
from inferbus_stage.policy import POLICIES, Predictive
from tests.support.requests import make_attempt

REPLY = Body(b"1", "application/json")
DEADLINE, MAX_BATCH = 500, 16


def cost(size, now_ms=0):
    return 20 + 2 * size


CAPACITY = MAX_BATCH / cost(MAX_BATCH)  # requests a millisecond


def simulate(drop, load, seed, duration=12_000, cost=cost):
    """Each request's arrival, and whether it was answered on time."""
    dice = Random(seed)
    step = StepSettings(url="http://m", protocol="v1", concurrency=1, max_batch=MAX_BATCH)
    scheduler = Scheduler(step, POLICIES[drop](Downstream()), dice)
    scheduler.breaker.heard(Checkup(True), 0)
    next_arrival, sent, call, now = 0.0, 0, None, 0
    while now < duration or len(scheduler.done) < sent:
        while next_arrival <= now < duration:
            attempt = make_attempt(sent, group="g", deadline_ms=now + DEADLINE)
            attempt.request.arrival_ms = attempt.request.entered_ms = now
            scheduler.submit([attempt], now / 1000, now)
            sent, next_arrival = sent + 1, next_arrival + dice.expovariate(load * CAPACITY)
        if call and now >= call.batch[0].end_ms:
            scheduler.succeeded(call, [REPLY] * len(call.batch), now / 1000)
            call = None
        if not call and (call := scheduler.start_call(now / 1000, now)):
            took = round(cost(len(call.batch), now) * dice.uniform(0.95, 1.05))
            for request in call.batch:
                request.start_ms, request.end_ms = now, now + took
        now += 1
    assert len({attempt.request.id for attempt in scheduler.done}) == len(scheduler.done) == sent
    return [
        (each.request.arrival_ms, each.answer is REPLY and each.end_ms <= each.deadline_ms) for each in scheduler.done
    ]


def goodput(outcomes, start, end):
    return sum(on_time for arrival, on_time in outcomes if start <= arrival < end) / (end - start) / CAPACITY


@settings(max_examples=10)
@given(st.floats(1.2, 5), st.integers(0, 1000))
def test_at_any_overload_prediction_keeps_the_capacity(load, seed):
    assert goodput(simulate("predictive", load, seed), 2000, 11_000) > 0.95


@settings(max_examples=10)
@given(st.floats(0.05, 0.8), st.integers(0, 1000))
def test_below_capacity_nothing_is_dropped(load, seed):
    assert all(on_time for _, on_time in simulate("predictive", load, seed))


def test_dropping_only_what_is_late_collapses():
    assert goodput(simulate("late", 2, seed=0), 2000, 11_000) < 0.2


@settings(max_examples=10)
@given(st.integers(100, 1500), st.floats(0.2, 3), st.integers(0, 1000))
def test_it_recovers_after_any_slow_spell(slow_ms, load, seed):
    outcomes = simulate(
        "predictive", load, seed, 16_000, lambda size, now: slow_ms if 1000 < now < 6000 else cost(size)
    )
    assert goodput(outcomes, 12_000, 15_000) > 0.75 * min(load, 1)


def trained(downstream=None):
    policy = Predictive(downstream or Downstream())
    for size in (1, 4, 16):
        policy.latency.observe(size, cost(size), 0, 1000)
    return policy


def test_a_batch_shrinks_for_an_urgent_member_when_the_rest_can_wait():
    queue = [make_attempt(n, deadline_ms=1050 if n == 0 else 9000) for n in range(40)]
    size, dropped = trained().plan(queue, 16, 1000)
    assert (size, dropped) == (6, [])


def test_what_later_stages_need_counts_until_they_fall_silent():
    policy, request = trained(later := Downstream("embed", ["rank"])), make_attempt(0, deadline_ms=1200)
    later.hear(Report("optional", [], 900, 900, 0, 0), 0, 1000)
    assert not policy.is_hopeless(request, 1000)
    later.hear(Report("rank", [], 190, 300, 0, 0), 0, 1001)
    assert policy.is_hopeless(request, 1001)
    assert not policy.is_hopeless(make_attempt(1, deadline_ms=3110), 3100)


@given(st.lists(st.tuples(st.integers(1, 64), st.integers(0, 900)), max_size=40))
def test_estimates_rise_with_size_stay_within_what_was_seen_and_are_forgotten(calls):
    latency = Latency()
    for size, took in calls:
        latency.observe(size, took, 0, 1000)
    estimates = [latency.typical(size, 1000) for size in range(1, 100)]
    assert estimates == pytest.approx(sorted(estimates))
    assert estimates[-1] <= max((took for _, took in calls), default=0)
    assert latency.needs(10_000) == (0, 0)
