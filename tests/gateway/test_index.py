import pytest
from hypothesis import given
from hypothesis import strategies as st

from inferbus.kafka.records import TopicPartition
from inferbus_gateway import index
from inferbus_gateway.index import Entry, Index, last_results


@given(st.lists(st.binary(min_size=1, max_size=1), max_size=30), st.integers(0, 30))
def test_what_kafka_has_deleted_is_not_found_and_a_sweep_forgets_only_that(ids, first):
    known, at = Index(), TopicPartition("t", 0)
    known.add((id, known.number_of(*at), offset, 0, "ok", None, None) for offset, id in enumerate(ids))
    known.note_firsts({at: first})
    kept = {id: [offset for offset, each in enumerate(ids) if each == id and offset >= first] for id in ids}
    assert {id: [entry.position.offset for entry in known.find(id)] for id in ids} == kept

    assert len(ids) < index.SWEEP_ROWS and not known.sweep()
    known.note_firsts({at: 0})
    assert {id: [entry.position.offset for entry in known.find(id)] for id in ids} == kept


@pytest.mark.parametrize(
    ("history", "answer"),
    [
        ("request", None),
        ("request started error", "error"),
        ("request error request", None),
        ("request error request started", None),
        ("request error request dropped", "dropped"),
        ("request request error", "error"),
        ("request ok request error", "ok"),
        ("error request", "error"),  # the producer's clock is ahead
    ],
)
def test_a_failure_is_the_answer_unless_its_request_was_sent_again(history, answer):
    entries = [Entry(None, at_ms, kind, None, None) for at_ms, kind in enumerate(history.split())]
    assert [entry.kind for entry in last_results(entries[::-1])[-1:]] == [answer] * bool(answer)
