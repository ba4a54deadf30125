import json

import pytest

from inferbus.kafka.records import Position, Record
from inferbus.requester.history import Entry, answers, has_started, newest


def history(kinds):
    return [Entry(Position("t", 0, number), 10_000 * number, kind) for number, kind in enumerate(kinds.split())]


def result_at(at_ms, **fields):
    return Record("t", 0, 0, at_ms, 0, None, json.dumps(fields).encode(), None, 0, 0, [])


@pytest.mark.parametrize(
    ("kinds", "status"),
    [
        ("request", "pending"),
        ("request started", "started"),
        ("result", 0),
        ("request started result", 2),
        ("request started result request", "pending"),
        ("request result request started", "started"),
        ("request result request result", 3),
        ("request request result", 2),
    ],
)
def test_the_newest_result_counts_unless_its_id_was_sent_again(kinds, status):
    entries = history(kinds)[::-1]
    last = newest(entries, "result")
    if last and answers(result_at(last.at_ms, arrival_ms=0), newest(entries, "request")):
        assert last.position.offset == status
    else:
        assert ("started" if has_started(entries) else "pending") == status


def test_a_result_answers_its_request_though_the_sender_s_clock_is_ahead():
    request = Entry(Position("t", 0, 0), 50_000, "request")
    assert answers(result_at(10_000, arrival_ms=50_000), request)
    assert not answers(result_at(49_999, arrival_ms=49_000), request)
    assert answers(result_at(49_999, task_id="a"), request) and not answers(result_at(10_000, task_id="a"), request)
