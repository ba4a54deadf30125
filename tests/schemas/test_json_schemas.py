"""Real records and real configs fit the shipped schemas."""

import json

import jsonschema
import pytest

from tests.support.schemas import CHANNELS, SCHEMAS, check_records
from tests.support.stub import failure, rows

CONFIG = json.loads((SCHEMAS / "inferbus.schema.json").read_text())


def test_a_forwarders_and_a_pipelines_records_fit(bus, stub):
    stub.behaviour = lambda call: failure(400) if call.path != "/hook" and call.rows == ["bad"] else None
    stages = [{"name": name, "url": stub.url, "protocol": "v1"} for name in "ab"]
    chain = f"{bus.name}-chain"
    (bus.folder / "inferbus.yaml").write_text(json.dumps({"pipelines": {chain: {"stages": stages, "flat_rows": True}}}))
    hooks = {"callback": {"url": "http://127.0.0.1:1/hook"}, "custom": {"mine": "builtins:id"}}
    bus.forwarder(stub.url, flat_rows="true", track_started="true", hooks=hooks)
    for name in "ab":
        bus.start("stage", chain, name)
    for name in (bus.name, chain):
        bus.send_all({"ok": rows(1), "bad": rows("bad")}, topic=f"inferbus.{name}.requests")
        bus.send(rows(1), "late", headers={"inferbus-deadline": "1"}, topic=f"inferbus.{name}.requests")

    def records(channel, name, count):
        return bus.watch(
            CHANNELS[channel]["address"].format(prefix="inferbus", name=name, hook="mine", stage="b")
        ).wait(count)

    for channel, count in {"results": 3, "rows": 3, "deadLetters": 1, "started": 2, "callbacks": 3, "hooks": 3}.items():
        check_records(channel, records(channel, bus.name, count))
    for channel, count in {"results": 3, "stages": 1, "latency": 1}.items():
        check_records(channel, records(channel, chain, count))
    flat = sorted((row.json["payload"]["id"], row.json["payload"]["status"]) for row in records("rows", chain, 3))
    assert flat == [("bad", "error"), ("late", "dropped"), ("ok", "ok")]
    wrong = records("results", bus.name, 1)[0]
    wrong.value = wrong.value.replace(b'"status":"', b'"status":"un')
    with pytest.raises(jsonschema.ValidationError):
        check_records("results", [wrong])


@pytest.mark.parametrize(
    ("model", "fits"),
    [
        ({"max_batch": "${BATCH}", "version": 3, "timeout": "1.5s", "max_wait": 0, "max_batch_bytes": 4096}, True),
        ({"max_bach": 4}, False),
        ({"timeout": 500}, False),
        ({"ordering": "keys"}, False),
        ({"retry": {"attempts": 0}}, False),
    ],
)
def test_the_configs_schema_tells_right_from_wrong(model, fits):
    config = {"x-anchors": {}, "models": {"m": {"url": "http://127.0.0.1"} | model}}
    assert jsonschema.Draft7Validator(CONFIG).is_valid(config) == fits
