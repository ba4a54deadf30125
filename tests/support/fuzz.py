"""A target for each parser, with inputs to start from. `python -m tests.support.fuzz SECONDS` needs atheris."""

import json
import sys
import tempfile
from contextlib import nullcontext, suppress
from pathlib import Path

if __name__ == "__main__":
    import atheris

with (
    atheris.instrument_imports(include=["inferbus", "inferbus_schemas", "inferbus_stage", "inferbus_reloader"])
    if __name__ == "__main__"
    else nullcontext()
):
    import msgspec

    from inferbus.config import Config
    from inferbus.config.properties import read_properties
    from inferbus.engine.decide.offsets import PartitionOffsets
    from inferbus.engine.request import MODEL, Failure
    from inferbus.errors import ConfigError, InvalidRequest
    from inferbus.kafka.security.keystores import as_pem
    from inferbus.payload import jsontext
    from inferbus.payload.framing import unframe
    from inferbus.protocols import make_protocol
    from inferbus.protocols.base import Reply
    from inferbus.protocols.v2 import codec, proto_batches
    from inferbus_reloader.desired import after_command, after_event
    from inferbus_schemas import commit
    from inferbus_schemas.fleets import Command, DiscoveryEvent, Fleet
    from inferbus_stage.service import make_stage
    from tests.support.requests import AT, make_record

STAGES = [{"name": name, "url": "http://127.0.0.1:1", "protocol": "v1", "max_batch": 4} for name in "ab"]
CONFIG = Config(pipelines={"p": {"stages": STAGES, "output": "[request, previous]"}})
PIPELINE, TOPICS = CONFIG.pipelines["p"], CONFIG.topics("p")
PROTOCOLS = {stage.name: make_protocol("m", stage) for stage in PIPELINE.stages}
HANDLERS = [make_stage(CONFIG, "p", n, PROTOCOLS).parts.handler for n in (0, 1)]


def headers(data):
    """Lines of NAME=VALUE, and then the record's value. Every record must get records that are strict JSON."""
    *lines, value = data.split(b"\n")
    pairs = [(name.decode("latin-1"), value) for name, _, value in (line.partition(b"=") for line in lines)]
    for handler in HANDLERS:
        plan = handler.admit(PartitionOffsets(AT), [make_record(0, value, headers=pairs)], 2)
        for attempt in plan.attempts.get(MODEL, ()):
            attempt.answer = Reply(b'{"predictions":[1]}', "application/json")
            plan = handler.finish(MODEL, [attempt], 2)
        (request,), (message,) = plan.ended, plan.writes
        assert not isinstance(request.answer, Failure) or "the log says why" not in request.answer.message
        assert message.topic in (TOPICS.results, TOPICS.stage("b"), request.reply_to)
        assert jsontext.strict_line(message.value) == message.value and json.loads(message.value)


def commit_metadata(data):
    runs = commit.decode(100, data.decode("latin-1"))
    assert all(run.start >= 100 for run in runs)
    assert PartitionOffsets(AT, (100, data.decode("latin-1"))).checkpoint()[0] == 100


def framing(data):
    with suppress(InvalidRequest):
        assert not data or data.endswith(unframe(data, "application/json", "registry-protobuf")[0])


def json_tensors(data):
    with suppress(InvalidRequest):
        request = codec.request_from_json(data)
        proto_batches.group_of(request)
        assert json.loads(codec.request_to_json(request))["inputs"] is not None


def protobuf_tensors(data):
    with suppress(InvalidRequest):
        request = codec.parse_request(data)
        proto_batches.group_of(request)
        assert len(json.loads(codec.request_to_json(request))["inputs"]) == len(request.tensors)


def fleet_records(data):
    fleet = Fleet("f")
    for line in data.split(b"\n"):
        for kind, apply in ((DiscoveryEvent, after_event), (Command, after_command)):
            try:
                parsed = msgspec.json.decode(line, type=kind)
            except (ValueError, RecursionError):
                continue
            fleet = apply(fleet, parsed)
    assert msgspec.json.decode(msgspec.json.encode(fleet), type=Fleet) == fleet


def properties(data):
    with tempfile.NamedTemporaryFile() as file, suppress(ConfigError):
        Path(file.name).write_bytes(data)
        assert all(keys for keys, _, _ in read_properties(Path(file.name)))


def key_stores(data):
    with suppress(ValueError):
        assert as_pem(data, "password")[:5] in ("", "-----")


TENSORS = [
    b'{"id":"a","inputs":[{"name":"x","datatype":"%b","shape":[2,-1],"data":%b,"parameters":{"p":1}}]}' % pair
    for pair in [(b"FP16", b"[[1,2],[3,NaN]]"), (b"BYTES", b'["a","b"]'), (b"UINT8", b"[1,2]"), (b"BF16", b"[1,2]")]
]
TARGETS = {
    "headers": (
        headers,
        [
            b'inferbus-id=a\ninferbus-arrival=1\ninferbus-deadline=9\ninferbus-version=2\n{"instances":[[1,2]]}',
            b"inferbus-reply-to=inferbus.p.replies.a\ninferbus-method=explain\ncontent-type=text/plain\nwords",
            b'inferbus-timings=[{"stage":"a","arrival_ms":1,"start_ms":1,"end_ms":2,"batch_size":1}]\n'
            b'inferbus-deadline=1\ninferbus-attempts=1\ninferbus-carried={"request":{"a":1}}\n{"instances":[1]}',
        ],
    ),
    "commit metadata": (commit_metadata, [b"inferbus/1 100 2,40,1,7"]),
    "Schema Registry's framing": (framing, [b"\0\0\0\0\1\4\2\0\n\1m"]),
    "tensors in JSON": (json_tensors, TENSORS),
    "tensors in protobuf": (protobuf_tensors, [codec.request_from_json(each).SerializeToString() for each in TENSORS]),
    "fleet events and commands": (
        fleet_records,
        [
            b'{"fleet":"f","address":"h:1","state":"up"}\n'
            b'{"id":"1","fleet":"f","action":"add","model":"m","version":1,"label":"stable","base_path":"/m"}\n'
            b'{"id":"2","fleet":"f","action":"apply",'
            b'"models":{"m":{"base_path":"/m","versions":[2],"labels":{"a":2}}}}\n'
            b'{"id":"3","fleet":"f","action":"revert","model":"m"}'
        ],
    ),
    "client.properties": (
        properties,
        [b'ssl.ca.pem=a\\\n b\nsasl.jaas.config=M required username="a\\\\"" extension_x=1;'],
    ),
    "key stores": (
        key_stores,
        [
            bytes.fromhex("feedfeed 00000002 00000001 00000002 0001 61 0000000000000000 0001 58 00000002 3000"),
            b"-----BEGIN A----- QQ== -----END A-----",
        ],
    ),
}

if __name__ == "__main__":
    targets = list(TARGETS.values())
    with tempfile.TemporaryDirectory() as corpus:
        for number, (_, seeds) in enumerate(targets):
            for index, seed in enumerate(seeds):
                Path(corpus, f"{number}-{index}").write_bytes(bytes([number]) + seed)
        options = [sys.argv[0], f"-max_total_time={sys.argv[1]}", "-rss_limit_mb=1024", "-timeout=5", corpus]
        atheris.Setup(options, lambda data: data and targets[data[0] % len(targets)][0](data[1:]))
        atheris.Fuzz()
