from hypothesis import given
from hypothesis import strategies as st

from inferbus.kafka import sequences
from inferbus.kafka.sequences import Numbering

FATES = st.sampled_from(["written", "refused", "lost", "written unheard"])


@given(st.lists(st.tuples(st.integers(0, 4), st.integers(1, 3), FATES), max_size=40), st.sampled_from([2, 100]))
def test_a_broker_takes_every_new_batch_and_mistakes_none_for_a_repeat(batches, most_partitions):
    usual, sequences.MAX_PARTITIONS = sequences.MAX_PARTITIONS, most_partitions
    numbering, expected = Numbering(7, 0), {}  # the epoch and sequence that a broker expects, by partition
    try:
        for partition, count, fate in batches:
            stamp = numbering.take(partition)
            epoch, sequence = expected.get(partition, (-1, 0))
            assert (stamp.epoch, stamp.sequence) == (epoch, sequence) or (stamp.epoch > epoch and not stamp.sequence)
            if fate.startswith("written"):
                expected[partition] = stamp.epoch, stamp.sequence + count
            if fate in ("written", "refused"):
                numbering.settle(partition, stamp, count if fate == "written" else 0)
    finally:
        sequences.MAX_PARTITIONS = usual


def test_a_late_answer_does_not_take_the_numbers_back():
    numbering = Numbering(7, 0)
    doubted, later = numbering.take("a"), numbering.take("a")
    numbering.settle("a", later, 2)
    numbering.settle("a", doubted, 5)
    assert numbering.take("a") == (7, 1, 2)


def test_batches_go_unnumbered_once_the_epochs_are_used_up():
    numbering = Numbering(7, sequences.MAX_EPOCH)
    assert numbering.take("a") and numbering.take("a") is None
