import itertools

from hypothesis import given
from hypothesis import strategies as st

from inferbus.engine.decide.offsets import PartitionOffsets
from inferbus_schemas import commit
from tests.support.requests import AT, make_record

topics = st.sets(st.integers(0, 120), min_size=1).map(sorted)  # offsets, with gaps


@given(topics, st.randoms(use_true_random=False), st.sampled_from([0, 30, 4096]))
def test_across_crashes_nothing_is_lost_and_what_a_commit_covers_is_not_repeated(offsets, dice, max_length):
    finished, checkpoint, covered = set(), None, set()
    for life in range(6):
        partition, running = PartitionOffsets(AT, checkpoint), []
        unread = [offset for offset in offsets if not checkpoint or offset >= checkpoint[0]]
        steps = dice.randint(0, 100) if life < 5 else 10_000
        while steps and (unread or running):
            steps -= 1
            if unread and (not running or dice.random() < 0.6):
                offset = unread.pop(0)
                if partition.open([make_record(offset, b"123456789")], 0):
                    assert offset not in covered
                    running.append(offset)
                else:
                    assert offset in finished
            else:
                offset = running.pop(dice.randrange(len(running)))
                partition.finish(offset)
                finished.add(offset)
            assert (partition.pending, partition.pending_bytes) == (len(running), 10 * len(running))
            if dice.random() < 0.3:
                checkpoint = partition.checkpoint(max_length)
                assert len(checkpoint[1]) <= max_length
                assert all(offset in finished for offset in offsets if offset < checkpoint[0])
                if max_length == 4096:
                    covered |= {offset for offset in finished if offset < partition.next_offset} - set(running)
    assert finished == set(offsets)
    assert partition.checkpoint() == (offsets[-1] + 1, "")


def test_an_untouched_partition_has_nothing_to_commit():
    assert PartitionOffsets(AT).checkpoint() is None


def test_a_trailing_gap_is_committed_only_once_all_before_it_has_finished():
    partition = PartitionOffsets(AT)
    partition.open([make_record(4)], 0)
    partition.pass_gap(6)
    assert partition.checkpoint() == (4, "inferbus/1 4 1,1")
    partition.finish(4)
    assert partition.checkpoint() == (6, "")


@given(st.permutations(range(60)), st.lists(st.integers(1, 20), min_size=1), st.integers(40, 80))
def test_what_is_committable_is_named_whole_and_in_the_end_is_everything(order, sizes, limit):
    partition, waiting, done = PartitionOffsets(AT, (0, "")), set(), set()
    partition.open([make_record(offset) for offset in range(60)], 0)
    for size in itertools.islice(itertools.cycle(sizes), 150):
        waiting, order = waiting | set(order[:size]), order[size:]
        chosen = partition.committable(waiting, limit)
        offset, metadata = partition.checkpoint(limit, finishing=chosen)
        waiting, done = waiting - chosen, done | chosen
        assert done == {*range(offset), *itertools.chain(*commit.decode(offset, metadata))}
        for each in chosen:
            partition.finish(each)
    assert partition.checkpoint() == (60, "")


def test_gaps_between_records_take_no_room():
    partition = PartitionOffsets(AT, (0, ""))
    partition.open([make_record(offset) for offset in range(0, 8000, 2)], 0)
    assert len(partition.committable(range(0, 1000, 2))) == 500
    assert partition.checkpoint(finishing={2, 4}) == (0, "inferbus/1 0 1,4")
