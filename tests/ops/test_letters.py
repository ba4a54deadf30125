"""The pure parts of `errors` and `replay`."""

from hypothesis import given
from hypothesis import strategies as st

from inferbus.ops.causes import MAX_KINDS, MAX_WORDINGS, Causes
from inferbus.ops.replayed import Notes, notes_on
from tests.support.requests import AT, make_record


def letter(offset, message="", timestamp=1):
    headers = [
        ("inferbus-id", b"%d" % offset),
        ("inferbus-error-code", b"c"),
        ("inferbus-error-message", message.encode()),
    ]
    return make_record(offset, headers=headers, timestamp=timestamp)


def grouped(messages):
    causes = Causes()
    causes.add(letter(n, message, timestamp=n) for n, message in enumerate(messages))
    return causes.most_common()


def test_a_few_wordings_stay_apart_and_many_that_differ_in_numbers_are_one_cause():
    messages = ["got 3 features", "got 5 features"] * 2 + [f"no user 7f{n}c-{n}" for n in range(50)]
    assert [(each.message, each.count, each.first_ms, each.last_ms, each.example_id) for each in grouped(messages)] == [
        ("no user 7f49c-49", 50, 4, 53, "53"),
        ("got 3 features", 2, 0, 2, "2"),
        ("got 5 features", 2, 1, 3, "3"),
    ]
    assert len(grouped(f"the server answered HTTP {500 + n}" for n in range(10))) == 10


def test_countless_causes_take_bounded_room_and_every_letter_is_counted():
    causes = grouped("".join(chr(103 + int(digit)) for digit in str(n)) for n in range(20_000))
    assert len(causes) <= MAX_KINDS + MAX_WORDINGS and sum(cause.count for cause in causes) == 20_000


@given(
    st.lists(st.sets(st.integers(0, 60) | st.integers(0, 10**6)), max_size=4), st.sets(st.integers(0, 60), min_size=1)
)
def test_the_notes_name_exactly_what_was_sent_and_nothing_of_a_topic_made_anew(replays, others):
    notes, sent = Notes(AT.topic), set().union(*replays)
    for offsets in replays:
        notes.read([make_record(0, note) for note in notes_on([letter(offset) for offset in sorted(offsets)])])
    notes.read([make_record(0, b"{"), make_record(0, None)])

    every = sorted(sent | others)
    assert [each.offset for each in notes.unsent([letter(offset) for offset in every])] == sorted(others - sent)
    assert len(notes.unsent([letter(offset, timestamp=2) for offset in every])) == len(every)
