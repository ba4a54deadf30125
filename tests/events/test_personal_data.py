"""`retention` and `dead_letters: reference`."""

import asyncio
import json
import time
from random import Random

import pytest
from confluent_kafka import TopicPartition
from confluent_kafka.admin import ConfigResource

from inferbus.config.payloads import PayloadSettings
from inferbus.control.retention import settings_for
from inferbus.payload.echoes import without_echoes
from inferbus.payload.store import open_store
from tests.support.stub import failure, rows
from tests.support.waiting import wait_for


def delete_records(bus, topic):
    for answer in bus.admin.delete_records([TopicPartition(topic, 0, -1)]).values():
        answer.result(30)


def test_no_value_of_a_request_survives_in_an_error_however_it_is_quoted():
    dice = Random(1)
    for _ in range(200):
        words = ["".join(dice.choices("qxzøЖ719", k=dice.randint(1, 9))) for _ in range(4)]
        event = {"name": f"{words[0]} {words[1]}\n", "mail": [f"{words[2]}@{words[3]}"], "age": 771.25}
        quoted = dice.choice([json.dumps, repr, ascii, lambda each: json.dumps(json.dumps(each))])(event)
        message = without_echoes(f"field `mail` is bad: {quoted}", [json.dumps(event).encode()])
        assert message.startswith("field `mail` is bad") and not set(message) & set("øЖ719qz"), message


def test_retention_shortens_segments_and_ends_endless_compaction():
    present = {"retention.ms": "-1", "segment.ms": "604800000", "cleanup.policy": "compact"}
    wanted = {"retention.ms": "86400000", "segment.ms": "8640000", "cleanup.policy": "compact,delete"}
    assert settings_for(86400, "results", present) == wanted and not settings_for(86400, "results", wanted)
    assert settings_for(86400, "chunks", wanted) == {"retention.ms": "600000"}


@pytest.mark.xdist_group("s3")
def test_payloads_on_s3_are_listed_by_name_and_age_and_deleted(s3):
    async def check():
        store = open_store(PayloadSettings(store=f"{s3.bucket}/aged", options=s3.options))
        own, other = await store.put(b"1", "fraud"), await store.put(b"1", "fraud.v2")
        assert await store.stored_for("fraud", before=time.time() - 60) == []
        assert await store.stored_for("fraud", before=time.time() + 60) == [own]
        await store.delete([own])
        assert (await store.stored_for("fraud"), await store.stored_for("fraud.v2")) == ([], [other])

    asyncio.run(check())


def test_retention_reaches_existing_topics_and_spares_payloads_that_a_record_needs(bus, stub):
    source, store = f"{bus.name}.orders", bus.folder / "store"
    for topic in (source, bus.requests):
        bus.create(topic, max_message_bytes=123456)
    files = {id: store / "2020-01-01" / bus.name / (digit * 32) for id, digit in (("waits", "a"), ("unused", "b"))}
    files["another's"] = store / "2020-01-01" / f"{bus.name}.v2" / ("c" * 32)
    for file in files.values():
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps(rows("x" * 200)))
    stub.hold("x" * 200)
    bus.send(
        b"", "waits", headers={"inferbus-payload": f"file://{files['waits']}"}, timestamp=int(time.time() + 600) * 1000
    )
    bus.forwarder(stub.url, retention="4s", source__topic=source, payloads__store=store, payloads__inline_bytes=100)

    def config_of(topic):
        (answer,) = bus.admin.describe_configs([ConfigResource("topic", topic)]).values()
        return {name: entry.value for name, entry in answer.result(30).items()}

    wait_for(lambda: not files["unused"].exists())
    assert files["waits"].exists()
    wait_for(lambda: config_of(bus.topic("dead-letter"))["retention.ms"] == "4000")
    assert config_of(bus.requests).items() >= {"retention.ms": "4000", "max.message.bytes": "123456"}.items()
    assert "4000" not in (config_of(source)["retention.ms"], config_of(bus.topic("control"))["retention.ms"])

    stub.release()
    assert bus.results.by_id(1)["waits"]["status"] == "ok"
    for topic in (bus.requests, bus.topic("results")):
        delete_records(bus, topic)
    wait_for(lambda: [*store.glob("*/*/*")] == [files["another's"]])


def test_a_failure_by_reference_repeats_nothing_and_replay_reads_the_source(bus, stub):
    source, plain = f"{bus.name}.customers", {"url": stub.url, "protocol": "v1"}
    stages = [plain | {"name": "first"}, plain | {"name": "second", "input": "{instances: first.predictions, b: `1`}"}]
    pipeline = {"source": {"topic": source}, "dead_letters": "reference", "stages": stages}
    (bus.folder / "inferbus.yaml").write_text(json.dumps({"pipelines": {bus.name: pipeline}}))
    stub.behaviour = lambda call: failure(422, f"cannot score {call.body.decode()}") if "b" in call.json else None
    bus.send(rows("Ada Lovelace"), topic=source, key="7", headers={"mail": "Lovelace"})
    services = [bus.start("stage", bus.name, name) for name in ("first", "second")]

    (letter,), (result,) = bus.dead_letters.wait(1), bus.results.wait(1)
    assert (letter.key, letter.value, letter.headers["inferbus-source"]) == (None, None, f"{source}-0-0".encode())
    assert result.json["error"]["message"].startswith('cannot score {"instances":["***"]')
    assert "Lovelace" not in f"{letter}{result}{services[1].log}"

    stub.behaviour = None
    bus.run("replay", bus.name)
    assert bus.results.wait(2)[1].json["output"] == {"predictions": ["Ada Lovelace"]}
    delete_records(bus, source)
    assert "its event is gone from the source" in bus.run("replay", bus.name, "--all").stdout
