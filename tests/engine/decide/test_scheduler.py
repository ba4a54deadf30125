from random import Random

from hypothesis import given
from hypothesis import strategies as st

from inferbus.config import ModelSettings
from inferbus.config.step import RetrySettings
from inferbus.engine.decide.deadlines import Deadlines
from inferbus.engine.decide.offsets import PartitionOffsets
from inferbus.engine.decide.retry import Health, RetryPolicy
from inferbus.engine.decide.scheduler import Scheduler
from inferbus.engine.request import Failure
from inferbus.protocols.base import Reply
from inferbus.transport.faults import Cause, Fault
from inferbus_schemas.result import ErrorCode
from tests.support.requests import make_request

REPLY = Reply(b"1", "application/json")
REFUSED = Failure(ErrorCode.INVALID_REQUEST, "no")
OUTAGES = [(Cause.UNREACHABLE, Health.DOWN), (Cause.DENIED, Health.REFUSING), (Cause.REJECTED, Health.DOWN)]

natures = st.sampled_from(
    [None, None, None, None, "refused", Cause.REJECTED, Cause.FAILED, Cause.LOST, Cause.OVERLOADED]
)


@given(
    st.lists(st.tuples(natures, st.sampled_from([b"a", b"b", b"c"])), max_size=40),
    st.sampled_from(["none", "key", "partition"]),
    st.integers(1, 5),
    st.integers(1, 8),
    st.integers(0, 1000),
)
def test_whatever_fails_each_request_ends_once_and_only_bad_ones_fail(specs, ordering, concurrency, max_batch, seed):
    dice, outcomes, ledger = Random(seed), [], PartitionOffsets(0)
    settings = ModelSettings(
        url="http://m", protocol="v1", ordering=ordering, concurrency=concurrency, max_batch=max_batch
    )
    scheduler = Scheduler(settings, Deadlines(), outcomes.extend, dice)
    nature = {make_request(n, group="g", key=key, ledger=ledger): kind for n, (kind, key) in enumerate(specs)}
    for request, kind in nature.items():
        scheduler.admit(request, REFUSED if kind == "refused" else None, 0, 0)

    now, running = 0.0, []
    while len(outcomes) < len(nature):
        while call := scheduler.start_call(now, 0):
            running.append(call)
        assert len(running) <= concurrency
        if not running:
            now = scheduler.next_due(now)
            assert now is not None, "work is left, and nothing will wake the engine"
            continue
        call = running.pop(dice.randrange(len(running)))
        causes = [nature[request] for request in call.batch if nature[request]]
        if dice.random() < 0.2:
            cause, health = dice.choice(OUTAGES)
            scheduler.failed(call, Fault(cause, "outage"), health, now)
        elif Cause.LOST in causes:  # the server dies, with every call in it
            for victim in (call, *running):
                scheduler.failed(victim, Fault(Cause.LOST, "crash"), Health.DOWN, now)
            running.clear()
        elif causes:
            scheduler.failed(call, Fault(causes[0], "bad"), Health.UP, now)
        else:
            scheduler.succeeded(call, [REPLY] * len(call.batch), now)

    ended = [outcome.request for outcome in outcomes]
    assert sorted(request.id for request in ended) == sorted(request.id for request in nature)
    for outcome in outcomes:
        spent = {None: 0, "refused": 0, Cause.REJECTED: 1, Cause.OVERLOADED: 0}.get(nature[outcome.request], 3)
        assert (outcome.answer is REPLY, outcome.request.failures) == (nature[outcome.request] is None, spent)
    for key in (b"a", b"b", b"c") if ordering != "none" else ():
        offsets = [request.record.offset for request in ended if ordering == "partition" or request.record.key == key]
        assert offsets == sorted(offsets)


def test_backoff_doubles_with_jitter_up_to_its_cap_and_yields_to_retry_after():
    policy = RetryPolicy(RetrySettings(backoff="1s", max_backoff="5s", max_retry_after="1m"), Random(0))
    request = make_request(0)
    for request.failures, longest in [(1, 1), (2, 2), (3, 4), (4, 5), (5000, 5)]:
        delays = {policy.delay(request, Fault(Cause.FAILED, "")) for _ in range(20)}
        assert len(delays) == 20
        assert longest / 2 <= min(delays) <= max(delays) <= longest
    assert policy.delay(request, Fault(Cause.OVERLOADED, "", retry_after=30)) == 30
    assert policy.delay(request, Fault(Cause.OVERLOADED, "", retry_after=1e9)) == 60


def test_a_request_that_always_overloads_the_server_fails_alone():
    outcomes, now = [], 0.0
    settings = ModelSettings(url="http://m", protocol="v1", max_batch=64)
    scheduler = Scheduler(settings, Deadlines(), outcomes.extend, Random(0))
    requests = [make_request(n, group="g") for n in range(64)]
    for request in requests:
        scheduler.admit(request, None, 0, 0)
    while len(outcomes) < 64:
        if not (call := scheduler.start_call(now, 0)):
            now = scheduler.next_due(now)
        elif requests[13] in call.batch:
            scheduler.failed(call, Fault(Cause.OVERLOADED, "out of memory"), Health.UP, now)
        else:
            scheduler.succeeded(call, [REPLY] * len(call.batch), now)

    assert [outcome.request for outcome in outcomes if outcome.answer is not REPLY] == [requests[13]]
    assert requests[13].overloads == settings.retry.overloaded_attempts
