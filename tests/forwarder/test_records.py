"""Any record gets an outcome, in the documented format, with its payload unaltered."""

import base64
import json
import time

import pytest
from aiohttp import web

from tests.support.stub import failure, rows
from tests.support.waiting import wait_for


def test_a_result_has_the_documented_fields_with_the_key_and_headers_of_its_request(bus, stub):
    bus.forwarder(stub.url, model="digits")
    headers = {"trace": b"\x00\xff", "empty": None, "inferbus-arrival": b"1798171200000"}
    bus.send(rows(7), "a1", key=b"customer-9", headers=headers)

    (record,) = bus.results.wait(1)
    result = record.json
    assert record.key == b"customer-9"
    assert record.headers == headers | {
        "inferbus-id": b"a1",
        "inferbus-status": b"ok",
        "content-type": b"application/json",
    }
    (timing,) = result.pop("timings")
    assert timing["start_ms"] <= timing["end_ms"] <= result.pop("finished_ms")
    assert (timing["stage"], timing["arrival_ms"], timing["batch_size"]) == (bus.name, 1798171200000, 1)
    assert result == {
        "id": "a1",
        "status": "ok",
        "model": bus.name,
        "output": {"predictions": [7]},
        "content_type": "application/json; charset=utf-8",
        "error": None,
        "attempts": 1,
        "arrival_ms": 1798171200000,
    }
    assert stub.calls[0].path == "/v1/models/digits:predict"


def test_a_bare_record_takes_its_id_from_its_position_and_its_arrival_from_its_timestamp(bus, stub):
    sent_at = int(time.time() * 1000) - 5000
    bus.send(rows(1), timestamp=sent_at)
    bus.forwarder(stub.url)

    assert bus.results.by_id(1)[f"{bus.requests}-0-0"]["arrival_ms"] == sent_at


def test_every_broken_record_gets_an_error_and_a_dead_letter_without_a_model_call(bus, stub):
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
        bus.queue(value, id, headers=headers)
    bus.send(rows(1), "good")
    bus.forwarder(stub.url, max_batch=8)

    results = bus.results.by_id(len(broken) + 1)
    letters = {letter.id: letter for letter in bus.dead_letters.wait(len(broken))}
    assert results["good"]["status"] == "ok"
    assert len(stub.calls) == 1
    for id, (value, _, words) in broken.items():
        error = results[id]["error"]
        assert (results[id]["status"], results[id]["output"], error["code"]) == ("error", None, "invalid_request")
        assert words in error["message"]
        assert letters[id].value == (json.dumps(value).encode() if isinstance(value, dict) else value)
        assert letters[id].headers["inferbus-error-message"].decode() == error["message"]


def test_an_id_or_a_header_name_may_be_any_bytes(bus, stub):
    for codec in ("none", "zstd"):
        producer = bus.new_producer(compression_type=codec, linger_ms=1000)
        bus.queue(rows("x" * 500), f"before-{codec}", producer=producer)
        bus.queue(rows("x" * 500), f"odd-{codec}", headers={b"\xff\xfe": b"1"}, producer=producer)
        bus.queue(rows("x" * 500), f"after-{codec}", producer=producer)
        producer.flush()
    bus.send(rows(1), headers={"inferbus-id": b"\x80id"})
    bus.forwarder(stub.url)

    results = bus.results.by_id(7)
    assert {result["status"] for result in results.values()} == {"ok"}
    assert len(bus.results.to_the_end()) == 7
    assert results["\\x80id"]["id"] == "\\x80id"
    assert b"\x80id" in [record.headers["inferbus-id"] for record in bus.results.records]


def test_every_compression_codec_is_read(bus, stub):
    codecs = ["gzip", "snappy", "lz4", "zstd"]
    for codec in codecs:
        producer = bus.new_producer(compression_type=codec)
        bus.queue(rows(codec * 1000), codec, producer=producer)
        producer.flush()
    bus.forwarder(stub.url)

    results = bus.results.by_id(4)
    assert [results[codec]["output"]["predictions"] for codec in codecs] == [[codec * 1000] for codec in codecs]


def test_gaps_in_offsets_are_passed_and_aborted_requests_are_not_served(bus, stub):
    producer = bus.new_producer(transactional_id=bus.name)
    producer.init_transactions(60)
    for id in ("first", "aborted", "last"):
        producer.begin_transaction()
        bus.queue(rows(id), id, producer=producer)
        producer.flush()
        producer.abort_transaction() if id == "aborted" else producer.commit_transaction()
    bus.forwarder(stub.url)

    wait_for(lambda: bus.committed()[0] == 6, "a commit past the last transaction's marker")
    assert sorted(record.id for record in bus.results.to_the_end()) == ["first", "last"]


def test_numbers_and_text_come_back_as_they_were_written_alone_or_merged(bus, stub):
    stub.behaviour = lambda call: web.Response(
        body=call.body.replace(b"instances", b"predictions").replace(b",", b",\r\n"), content_type="application/json"
    )
    written = [b"123456789012345678901234567890", b"7", b"1.10", b"1e400", b'"NaN in text"', b'"\\ud83d"']
    values = {f"{n}-{copy}": b'{"instances":[%b]}' % text for n, text in enumerate(written) for copy in "ab"}
    values |= {f"nan-{copy}": b'\xef\xbb\xbf{"instances":[NaN,-Infinity]}' for copy in "ab"}
    bus.send_all(values)
    bus.forwarder(stub.url, max_batch=16, max_wait="300ms")

    records = {record.id: record for record in bus.results.wait(len(values))}
    for n, text in enumerate(written):
        assert b'"output":{"predictions":[%b]}' % text in records[f"{n}-a"].value
    assert records["nan-b"].json["output"] == {"predictions": ["NaN", "-Infinity"]}
    assert any(call.body.count(b"NaN,-Infinity") == 2 for call in stub.calls)
    assert not any(b"\n" in record.value for record in records.values())


def test_text_and_binary_bodies_pass_through_plain_http(bus, stub):
    stub.behaviour = lambda call: web.Response(body=call.body, headers={"content-type": call.headers["content-type"]})
    image = bytes(range(256))
    bus.send(image, "image", headers={"content-type": "image/png"})
    bus.send("héllo\n".encode(), "text", headers={"content-type": "text/plain"})
    bus.forwarder(f"{stub.url}/score/?lang=en", "http")

    results = bus.results.by_id(2)
    assert (base64.b64decode(results["image"]["output"]), results["image"]["content_type"]) == (image, "image/png")
    assert results["text"]["output"] == "héllo\n"
    assert stub.calls[0].path == "/score/?lang=en"


def test_an_outcome_too_large_for_its_topic_becomes_a_small_error(bus, stub):
    bus.create(bus.topic("results"), max_message_bytes=20_000)
    stub.behaviour = lambda call: web.json_response({"predictions": ["x" * call.rows[0]]})
    bus.send_all({f"fits-{n}": rows(5000) for n in range(30)} | {"big": rows(30_000), "huge": rows(3_000_000)})
    bus.send(rows(1), "big-header", headers={"padding": b"x" * 30_000})
    bus.forwarder(stub.url, max_reply_bytes="1MB")

    results = bus.results.by_id(33)
    failed = {id: result["error"] for id, result in results.items() if result["error"]}
    assert {id: error["code"] for id, error in failed.items()} == dict.fromkeys(
        ("big", "huge", "big-header"), "too_large"
    )
    assert "max.message.bytes" in failed["big"]["message"]
    assert "max_reply_bytes" in failed["huge"]["message"]
    assert {letter.id for letter in bus.dead_letters.wait(3)} == set(failed)


def test_a_result_with_no_key_still_reaches_a_compacted_topic(bus, stub):
    bus.create(bus.topic("results"), cleanup_policy="compact")
    bus.send(rows(1), "a")
    bus.forwarder(stub.url)

    assert bus.results.wait(1)[0].key == b"a"


def test_a_record_may_choose_only_the_reply_topics_and_versions_that_are_allowed(bus, stub):
    mine = f"team.{bus.name}"
    bus.create(mine)
    bus.send(rows(1), "mine", headers={"inferbus-reply-to": mine, "inferbus-version": "2"})
    bus.send(rows(2), "refused", headers={"inferbus-reply-to": mine, "inferbus-version": "3"})
    bus.send(rows(3), "missing", headers={"inferbus-reply-to": "team.absent"})
    bus.send(rows(4), "loop", headers={"inferbus-reply-to": bus.requests})
    bus.forwarder(stub.url, model="m", allow={"reply_topics": ["team.*", "inferbus.*"], "versions": ["2"]})

    replies, results = bus.watch(mine).by_id(2), bus.results.by_id(2)
    assert {id: result["status"] for id, result in replies.items()} == {"mine": "ok", "refused": "error"}
    assert {id: result["status"] for id, result in results.items()} == {"missing": "ok", "loop": "error"}
    assert {call.path for call in stub.calls} == {"/v1/models/m/versions/2:predict", "/v1/models/m:predict"}


def test_credentials_and_stack_traces_reach_no_result_dead_letter_or_log(bus, stub):
    def leak(call):
        trace = 'Traceback (most recent call last):\n  File "/srv/model.py", line 3\n'
        return failure(500, f"{trace}ValueError: bad {call.headers['authorization']} {call.headers['x-key']}")

    stub.behaviour = leak
    url = stub.url.replace("://", "://user:hunter2@")
    forwarder = bus.forwarder(url, headers={"x-key": "sesame-1"}, log__level="debug")
    bus.send(rows(1), "a", headers={"Authorization": "Bearer from-producer"})

    (result,), (letter,) = bus.results.wait(1), bus.dead_letters.wait(1)
    assert result.json["error"]["message"] == "ValueError: bad Basic *** ***"
    for secret in ("hunter2", "dXNlcjpodW50ZXIy", "sesame-1", "from-producer"):
        assert secret not in repr((result, letter)) + forwarder.log


@pytest.mark.parametrize(
    ("framing", "prefix", "body", "content_type"),
    [
        ("registry-json", b"\0\0\0\1\7", b'{"instances":[1]}', "application/json"),
        ("registry-protobuf", b"\0\0\0\1\7\0", b"\n\1m", "application/x-protobuf"),
        ("registry-protobuf", b"\0\0\0\1\7\4\2\x80\1", b"\n\1m", "application/x-protobuf"),  # message 64 in message 1
    ],
)
def test_schema_registrys_prefix_is_taken_off(bus, stub, framing, prefix, body, content_type):
    stub.behaviour = lambda call: web.Response(text="done")
    bus.send_all({"framed": prefix + body, "plain": b"[1]", "cut": prefix})
    bus.forwarder(stub.url, "http", framing=framing, ordering="partition")

    assert [result["status"] for result in bus.results.by_id(3).values()] == ["ok", "ok", "error"]
    assert [(call.body, call.headers["content-type"]) for call in stub.calls] == [
        (body, content_type),
        (b"[1]", "application/json"),
    ]
