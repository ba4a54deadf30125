"""Records as real producers write them and real brokers refuse them."""

import base64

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
