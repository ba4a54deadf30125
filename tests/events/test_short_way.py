"""The short way for plain events writes the same bytes as the long way."""

import json
import random
import re

import pytest
from aiohttp import web

from inferbus.payload import exact
from inferbus.payload.shallow import shallow_reader
from inferbus.step.plain_events import PlainEventHandler
from tests.support.sim.model import FakeModel
from tests.support.stub import failure

PLAIN = "1", "-7", "2.5", "12.50", "1E+2", "1e999", "123456789012345678901234567890", "true", "null", '"a b"', '"é"'
ODD = "-0", "-0.0", "NaN", '"\\u00e9"', '"\\ud800"', '"\u2028"', '"{"', '{"a": 1}', "[1, 2.50, [ ]]", f'"{"x" * 900}"'
BROKEN = b"", b"[1]", b"7", b'{"n": 1', b'{"n": "\xff"}', b'{"n": 1} x', b'\xef\xbb\xbf{"n": 1}', b'\0\0\0\0\7{"n": 1}'
HEADERS = {}, {}, {"trace": "é"}, {"inferbus-id": "theirs", "inferbus-deadline": "1", "authorization": "secret"}
CHOICES = {
    "input": (
        "{instances: [request.n]}",
        "{instances: [[request.n, request.a]]}",
        "{instances: [to_string(request.n)]}",
    ),
    "output": (None, "previous.predictions[0]", "{got: previous.predictions[0], a: request.a}"),
    "results": ("all", "failures"),
    "max_batch": (1, 8),
    "delivery": ("at-least-once", "exactly-once"),
}
VALUES = (
    None,
    "merge(request, {score: output})",
    "{a: request.a, b: request.b[0], score: output, id: id}",
    "[request, key, headers]",
    "{same: request.a == request.b, b: request.b}",
    "request.a",
)
WHENS = None, None, "request.a", "request.n != `1`"
TIMES = re.compile(rb'(_ms|"time"|"at"):[\d.]+|\b\d{13}\b')


def event(dice):
    if dice.random() < 0.1:
        return dice.choice(BROKEN)
    names, gap = [dice.choice("nab") for _ in range(4)], dice.choice(["", " ", "\n\t"])
    fields = (f'"{name}":{gap}{dice.choice(PLAIN if dice.random() < 0.85 else ODD)}' for name in names)
    return f"{{{gap}{f',{gap}'.join(fields)}}}".encode()


def answer(call):
    if b"true" in call.body:
        return failure(400)
    return web.Response(body=call.body.replace(b'"instances"', b'"predictions"'), content_type="application/json")


def written(sim, seed):
    """Returns every record that a forwarder with the seed's settings makes of the seed's events."""
    dice, model, sim.name = random.Random(seed), FakeModel(), "m"
    model.behaviour = answer
    sim.create("orders", cleanup_policy=dice.choice(["delete", "compact"]))
    sim.create("scored", max_message_bytes=800)
    emit = [{"topic": "scored"} | ({"value": value} if (value := dice.choice(VALUES)) else {})]
    emit += dice.choice([[], [{"topic": "failed", "status": "error", "value": "[request, error.code]"}]])
    source = {"topic": "orders"} | ({"when": when} if (when := dice.choice(WHENS)) else {})
    service = sim.forwarder(model, source=source, emit=emit, **{key: dice.choice(of) for key, of in CHOICES.items()})
    service.wait_ready()
    for number in range(40):
        sim.send(event(dice), topic="orders", key=f"k{number % 30}", headers=dice.choice(HEADERS))
    sim.wait(5)
    assert service.metric("inferbus_lag") == 0
    topics = "scored", "failed", sim.topic("results"), sim.topic("dead-letter")
    records = {topic: sorted(sim.watch(topic).poll(), key=lambda each: each.key) for topic in topics}
    return {
        topic: [TIMES.sub(b"", repr((each.key, each.value, each.headers)).encode()) for each in some]
        for topic, some in records.items()
    }


def test_the_short_way_writes_what_the_long_way_does(new_sim, monkeypatch):
    short, finish = [], PlainEventHandler.finish

    def counting(self, *given):
        plan = finish(self, *given)
        short.extend(each for each in plan.ended if each.is_plain)
        return plan

    monkeypatch.setattr(PlainEventHandler, "finish", counting)
    for seed in range(40):
        with new_sim() as sim:
            got = written(sim, seed)
        with new_sim() as sim, pytest.MonkeyPatch.context() as patch:
            patch.setattr("inferbus.worker.handlers.plain_rule", lambda *_: None)
            assert got == written(sim, seed), f"seed {seed}"
    assert len(short) > 400


def test_an_object_that_is_read_in_part_is_written_as_if_it_were_read_whole():
    dice, read, taken = random.Random(1), shallow_reader(["n"]), 0
    for text in (event(dice) for _ in range(5000)):
        if (fields := read(text)) is not None:
            taken += 1
            assert exact.dumps(fields) == exact.dumps(exact.loads(text))
            assert fields.get("n") == json.loads(text).get("n") or fields["n"] != fields["n"]
    assert taken > 2000
