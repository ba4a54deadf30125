"""A stream's bytes become the reply that an unstreamed call gives."""

import json
from random import Random

import pytest

from inferbus.protocols.openai_events import ChoicesAnswer, ResponsesAnswer
from inferbus.protocols.sse import EventReader
from inferbus.requester.events import events_of
from inferbus.transport.faults import Cause, Fault
from tests.support.talking import HEAD, USAGE, delta


def whole(events, kind=ChoicesAnswer):
    answer = kind()
    for event in events:
        answer.add(event)
    return answer.whole()


def cut(text, dice):
    places = sorted(dice.sample(range(1, len(text)), dice.randint(0, min(8, len(text) - 1))))
    return [text[start:end] for start, end in zip([0, *places], [*places, None], strict=True)]


def test_events_are_the_same_however_their_lines_end_and_their_bytes_are_cut():
    dice = Random(1)
    for _ in range(500):
        lines = ["\ufeffdata: é\u2028", "", ": ping", "", "event: x", "data:1", "data: 2", "", "", "data: last"]
        reader, text = EventReader(), dice.choice(["\n", "\r\n", "\r"]).join(lines).encode()
        events = [event for piece in cut(text, dice) for event in reader.feed(piece)] + reader.close()
        assert events == ["é\u2028".encode(), b"1\n2", b"last"]


def test_choices_and_tool_calls_are_put_together_however_they_are_cut_and_mixed():
    dice, arguments = Random(2), json.dumps({"city": "Paris", "n": 10**30})
    calls = [{"id": id, "type": "function", "function": {"name": "look", "arguments": arguments}} for id in "ab"]
    messages = {"content": "aa aa aa"}, {"content": None, "tool_calls": calls}
    choices = [{"index": n, "finish_reason": "stop", "message": {"role": "assistant"} | messages[n]} for n in (0, 1)]
    reply = HEAD | {"object": "chat.completion", "choices": choices, "usage": USAGE}
    assert whole(events_of(reply)) == reply
    for _ in range(200):
        has_indexes, deltas = dice.random() < 0.7, [[{"content": each} for each in cut("aa aa aa", dice)], []]
        for index, call in enumerate(calls):
            for number, piece in enumerate(cut(arguments, dice)):
                head = call if not number or (has_indexes and dice.random() < 0.3) else {"function": {}}
                part = head | {"function": head["function"] | {"arguments": piece}}
                deltas[1].append(
                    {"role": "assistant", "tool_calls": [part | {"index": index} if has_indexes else part]}
                )
        turns = dice.sample([0] * len(deltas[0]) + [1] * len(deltas[1]), len(deltas[0]) + len(deltas[1]))
        events = [HEAD | {"choices": [{"index": n, "delta": deltas[n].pop(0), "finish_reason": None}]} for n in turns]
        ends = [{"index": n, "delta": {}, "finish_reason": "stop"} for n in (0, 1)]
        assert whole([*events, HEAD | {"choices": ends}, HEAD | {"choices": [], "usage": USAGE}]) == reply


@pytest.mark.parametrize(
    ("kind", "last", "cause"),
    [
        (ChoicesAnswer, delta(content="cut"), Cause.FAILED),
        (ChoicesAnswer, delta("abort"), Cause.UNAVAILABLE),
        (ChoicesAnswer, {"error": {"message": "busy", "code": 429}}, Cause.OVERLOADED),
        (ResponsesAnswer, {"type": "response.output_text.delta", "delta": "cut"}, Cause.FAILED),
        (ResponsesAnswer, {"type": "response.failed", "response": {"error": {"code": 400}}}, Cause.REJECTED),
        (ResponsesAnswer, {"type": "error", "message": "no"}, Cause.FAILED),
    ],
)
def test_a_stream_that_fails_or_ends_too_soon_is_no_answer(kind, last, cause):
    with pytest.raises(Fault) as raised:
        whole([last], kind)
    assert raised.value.cause is cause
