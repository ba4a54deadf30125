from hypothesis import given
from hypothesis import strategies as st

from inferbus.kafka.records import TopicPartition
from inferbus_gateway import index
from inferbus_gateway.index import Index


@given(st.lists(st.characters(codec="utf-8"), max_size=30), st.integers(0, 30))
def test_what_kafka_has_deleted_is_not_found_and_a_sweep_forgets_only_that(ids, first):
    known, at = Index(), TopicPartition("t", 0)
    known.add((id, known.number_of(*at), offset, 0, "result", None, None, None, False) for offset, id in enumerate(ids))
    known.note_firsts({at: first})
    kept = {id: [offset for offset, each in enumerate(ids) if each == id and offset >= first] for id in ids}
    assert {id: [entry.position.offset for entry in known.find(id)] for id in ids} == kept

    assert len(ids) < index.SWEEP_ROWS and not known.sweep()
    known.note_firsts({at: 0})
    assert {id: [entry.position.offset for entry in known.find(id)] for id in ids} == kept
