from hypothesis import given
from hypothesis import strategies as st

from inferbus.backends.decide.batcher import Batcher
from tests.support.requests import make_attempt

arrivals = st.lists(st.tuples(st.sampled_from([None, "a", "b"]), st.integers(1, 60), st.integers(0, 3), st.booleans()))


@given(arrivals, st.integers(1, 6), st.integers(1, 100), st.sampled_from([0, 5]))
def test_every_request_goes_once_in_order_within_the_limits_and_on_time(arrivals, max_count, max_bytes, max_wait):
    batcher, now, added, batches = Batcher(max_count, max_bytes, max_wait), 0, [], []

    def take_all():
        while batch := batcher.take(now):
            batches.append(batch)
        taken = {request for batch in batches for request in batch}
        assert all(now < request.queued_at + max_wait for request in added if request not in taken)

    for number, (group, size, pause, free) in enumerate(arrivals):
        now += pause
        added.append(make_attempt(number, group=group, size=size))
        batcher.add(added[-1:], now)
        if free:
            take_all()
    take_all()
    while times := batcher.due_times():
        now = max(now, min(times))
        take_all()

    for batch in batches:
        assert len({request.query.group for request in batch}) == 1
        assert len(batch) <= (max_count if batch[0].query.group else 1)
        assert len(batch) == 1 or sum(len(request.query.body) for request in batch) <= max_bytes
    for group in (None, "a", "b"):
        sent = [request for batch in batches for request in batch if request.query.group == group]
        assert sent == [request for request in added if request.query.group == group]


def test_a_batch_waits_only_while_it_is_neither_full_nor_due():
    batcher = Batcher(max_count=2, max_bytes=100, max_wait=5)
    batcher.add([make_attempt(0, group="a")], now=0)
    assert (batcher.take(4), batcher.due_times()) == (None, [5])
    batcher.add([make_attempt(1, group="b")], now=4)
    batcher.add([make_attempt(2, group="b")], now=4)
    assert [attempt.request.id for attempt in batcher.take(4)] == [b"1", b"2"]
    assert [attempt.request.id for attempt in batcher.take(5)] == [b"0"]


def test_a_busy_group_does_not_starve_a_quiet_one():
    batcher = Batcher(max_count=2, max_bytes=100, max_wait=0)
    for number, group in enumerate("aaaaaab"):
        batcher.add([make_attempt(number, group=group)], now=0)
    assert [batcher.take(0)[0].query.group for _ in range(2)] == ["a", "b"]
