"""Any record gets an outcome, in the documented format, with its payload unaltered."""

import json

import pytest
from aiohttp import web
from hypothesis import example, given
from hypothesis import strategies as st
from msgspec.structs import astuple

from inferbus.config import Config
from inferbus.engine.request import Attempt
from inferbus.payload import media
from inferbus.payload.media import Body
from inferbus.step.formats.format import Inference
from inferbus.step.formats.native import Native
from inferbus.step.formats.plain import PlainResults
from inferbus_schemas import headers as h
from tests.support.requests import make_record
from tests.support.stub import rows


def test_a_bare_record_takes_its_id_from_its_position_and_its_arrival_from_its_timestamp(sim, model):
    sent_at = sim.now_ms - 5000
    sim.send(rows(1), timestamp=sent_at)
    sim.forwarder(model)

    assert sim.results.by_id(1)[f"{sim.requests}-0-0"]["arrival_ms"] == sent_at


def test_every_broken_record_gets_an_error_and_a_dead_letter_without_a_model_call(sim, model):
    broken = {
        "null": (None, {}, "no value"),
        "empty": (b"", {}, "no value"),
        "cut-short": (b'{"instances": [1', {}, "not valid JSON"),
        "latin-1": (b'{"instances": ["caf\xe9"]}', {}, "not UTF-8"),
        "deep": (b'{"instances":' + b"[" * 200_000 + b"]" * 200_000 + b"}", {}, "nested more than 256"),
        "array": (b"[1, 2]", {}, "not a JSON object"),
        "deadline": (rows(1), {"inferbus-deadline": b"soon"}, "inferbus-deadline"),
        "null-deadline": (rows(1), {"inferbus-deadline": None}, "inferbus-deadline"),
        "arrival": (rows(1), {"inferbus-arrival": b"9" * 5000}, "inferbus-arrival"),
        "method": (rows(1), {"inferbus-method": b"\xff"}, "unknown method"),
        "version": (rows(1), {"inferbus-version": b"../../admin"}, "allow.versions"),
        "dots": (rows(1), {"inferbus-version": b".."}, "allow.versions"),
        "reply": (rows(1), {"inferbus-reply-to": b"payments"}, "allow.reply_topics"),
        "type": (rows(1), {"content-type": b"a/b\r\nx-admin: 1"}, "media type"),
    }
    for id, (value, headers, _) in broken.items():
        sim.send(value, id, headers=headers)
    sim.send(rows(1), "good")
    sim.forwarder(model, max_batch=8)

    results = sim.results.by_id(len(broken) + 1)
    letters = {letter.id: letter for letter in sim.dead_letters.wait(len(broken))}
    assert results["good"]["status"] == "ok"
    assert len(model.calls) == 1
    for id, (value, _, words) in broken.items():
        error = results[id]["error"]
        assert (results[id]["status"], results[id]["output"], error["code"]) == ("error", None, "invalid_request")
        assert words in error["message"]
        assert letters[id].value == (json.dumps(value).encode() if isinstance(value, dict) else value)
        assert letters[id].headers["inferbus-error-message"].decode() == error["message"]


def test_numbers_and_text_come_back_as_they_were_written_alone_or_merged(sim, model):
    model.behaviour = lambda call: web.Response(
        body=call.body.replace(b"instances", b"predictions").replace(b",", b",\r\n"), content_type="application/json"
    )
    written = [b"123456789012345678901234567890", b"7", b"1.10", b"1e400", b'"NaN in text"', b'"\\ud83d"']
    values = {f"{n}-{copy}": b'{"instances":[%b]}' % text for n, text in enumerate(written) for copy in "ab"}
    values |= {f"nan-{copy}": b'\xef\xbb\xbf{"instances":[NaN,-Infinity]}' for copy in "ab"}
    sim.send_all(values)
    sim.forwarder(model, max_batch=16, max_wait="300ms")

    records = {record.id: record for record in sim.results.wait(len(values))}
    for n, text in enumerate(written):
        assert b'"output":{"predictions":[%b]}' % text in records[f"{n}-a"].value
    assert records["nan-b"].json["output"] == {"predictions": ["NaN", "-Infinity"]}
    assert any(call.body.count(b"NaN,-Infinity") == 2 for call in model.calls)
    assert not any(b"\n" in record.value for record in records.values())


def test_a_record_may_choose_only_the_reply_topics_and_versions_that_are_allowed(sim, model):
    mine = f"team.{sim.name}"
    sim.create(mine)
    sim.send(rows(1), "mine", headers={"inferbus-reply-to": mine, "inferbus-version": "2"})
    sim.send(rows(2), "refused", headers={"inferbus-reply-to": mine, "inferbus-version": "3"})
    sim.send(rows(3), "missing", headers={"inferbus-reply-to": "team.absent"})
    sim.send(rows(4), "loop", headers={"inferbus-reply-to": sim.requests})
    sim.forwarder(model, model="m", allow={"reply_topics": ["team.*", "inferbus.*"], "versions": ["2"]})

    replies, results = sim.watch(mine).by_id(2), sim.results.by_id(2)
    assert {id: result["status"] for id, result in replies.items()} == {"mine": "ok", "refused": "error"}
    assert {id: result["status"] for id, result in results.items()} == {"missing": "ok", "loop": "error"}
    assert {call.path for call in model.calls} == {"/v1/models/m/versions/2:predict", "/v1/models/m:predict"}


@pytest.mark.parametrize(
    ("framing", "prefix", "body", "content_type"),
    [
        ("registry-json", b"\0\0\0\1\7", b'{"instances":[1]}', "application/json"),
        ("registry-protobuf", b"\0\0\0\1\7\0", b"\n\1m", "application/x-protobuf"),
        ("registry-protobuf", b"\0\0\0\1\7\4\2\x80\1", b"\n\1m", "application/x-protobuf"),  # message 64 in message 1
    ],
)
def test_schema_registrys_prefix_is_taken_off(sim, model, framing, prefix, body, content_type):
    model.behaviour = lambda call: web.Response(text="done")
    sim.send_all({"framed": prefix + body, "plain": b"[1]", "cut": prefix})
    sim.forwarder(model, "http", framing=framing, ordering="partition")

    assert [result["status"] for result in sim.results.by_id(3).values()] == ["ok", "ok", "error"]
    assert [(call.body, call.headers["content-type"]) for call in model.calls] == [
        (body, content_type),
        (b"[1]", "application/json"),
    ]


@given(
    st.lists(
        st.tuples(
            st.none() | st.binary(min_size=1, max_size=3) | st.just(b"a-1"),
            st.lists(st.tuples(st.sampled_from([h.ID, "Authorization", "x"]), st.none() | st.just(b"v")), max_size=2),
            st.sampled_from([b"1", b'{"a":\r\n"%d"}', b"[NaN]", '"é"'.encode()]),
        ),
        max_size=3,
    ),
    st.booleans(),
)
@example([(b"a-1", [(h.ID, b"a-1")], b"[NaN]"), (None, [("x", None)], b"1")], True)
def test_results_from_the_template_are_those_that_are_written_one_by_one(cases, keep_partition):
    native = Native("50%", "st\0ge", Config().topics("m"), keep_partition=keep_partition)
    requests, attempts = [], []
    for key, headers, output in cases:
        requests.append(Inference(make_record(7, b"{}", key=key, headers=headers), None, key or b"id", 5, query=None))
        answer = Body(output, media.JSON)
        attempts.append(Attempt(requests[-1], None, None, answer=answer, start_ms=6, end_ms=8, batch_size=3))
    writes = PlainResults(native, None).writes(attempts, 9)
    for request, attempt in zip(requests, attempts, strict=True):
        request.timings, request.is_timed = attempt.timings_at(native.stage, 9), True
        request.calls, request.finished_ms = attempt.counted_calls, 9
    if writes is None:
        assert not all(request.id.replace(b"-", b"").isalnum() for request in requests)
    else:
        assert [astuple(each)[:5] for each in writes] == [astuple(native.result_write(each))[:5] for each in requests]
