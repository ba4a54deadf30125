"""What mapping, `emit` and a function cost."""

import io
import json
from functools import partial
from typing import Any

import fastavro
import httpx

from benchmarks import bento
from benchmarks.forwarder.cost import MERGED
from benchmarks.forwarder.report import Score, compare, ratios
from benchmarks.rig import INFERBUS, REQUEST, Command, Rig
from inferbus.local.registry import EmbeddedRegistry

EVENT = {"id": 123456, "customer": "c-000042", "at": 1798171200123, "features": json.loads(REQUEST)["instances"][0]}
_FIELDS: list[Any] = [
    {"name": "id", "type": "long"},
    {"name": "customer", "type": "string"},
    {"name": "at", "type": {"type": "long", "logicalType": "timestamp-millis"}},
    {"name": "features", "type": {"type": "array", "items": "double"}},
]
SCHEMA = {"type": "record", "name": "Order", "fields": _FIELDS}
SCORED = {**SCHEMA, "fields": [*_FIELDS, {"name": "score", "type": "double"}]}
MAPPING = "--input={instances: [request.features]}", "--output=previous.predictions[0]"


def nothing(values: list[Any]) -> list[float]:
    return [0.75] * len(values)


def mapping(rig: Rig, runs: int) -> list[Score]:
    url, count = rig.instant_model(rows=64), 200_000
    with EmbeddedRegistry(rig.folder, rig.bootstrap) as registry:
        number = httpx.post(f"{registry.url}/subjects/orders/versions", json={"schema": json.dumps(SCHEMA)}).json()[
            "id"
        ]
        fastavro.schemaless_writer(avro := io.BytesIO(), SCHEMA, EVENT)
        (schema := rig.folder / "scored.avsc").write_text(json.dumps(SCORED))
        as_json = rig.backlog(count, value=json.dumps(EVENT).encode())
        as_avro = rig.backlog(count, value=b"\0" + number.to_bytes(4) + avro.getvalue())

        def enriching(source: str, *flags: str) -> Command:
            own = (
                f"--source={source}",
                "--emit-value=merge(request, {score: output})",
                f"--schema-registry={registry.url}",
            )
            return lambda name, results: (
                *rig.forwarder(f"{name}.own", url, *MERGED, *MAPPING, *own, *flags)(name, results),
                f"--emit={results}",  # which the meter watches
                f"--set=topics.results={name}.envelopes",
            )

        in_and_out = "--source-format=avro", "--emit-format=avro", f"--emit-schema={schema}"
        workers = {
            "JSON": partial(rig.meter, enriching(as_json, "--results=failures"), count),
            "Bento, JSON": partial(rig.meter, bento.events(rig, as_json, url), count),
            "Avro in and out": partial(rig.meter, enriching(as_avro, *in_and_out, "--results=failures"), count),
            "JSON, with a result for each event too": partial(rig.meter, enriching(as_json), count),
        }
        with_json, peer, with_avro, _ = compare("events, 64 a call", workers, runs).values()
    return [
        Score("CPU against Bento, JSON events", ratios(with_json, peer, "cpu_us"), 0.9, True),
        Score("CPU of Avro events against JSON", ratios(with_avro, with_json, "cpu_us"), 1.3, True),
    ]


def function(rig: Rig, runs: int) -> list[Score]:
    topic, scores = rig.backlog(300_000), []
    common = f"--bootstrap={rig.bootstrap}", "--http-port=0", "--log-level=error", f"--set=topics.requests={topic}"

    def calling(*flags: str) -> Command:
        return lambda name, _: (*INFERBUS, "forwarder", name, f"--function={__name__}:nothing", *common, *flags)

    for size, count, flags in (1, 30_000, ("--concurrency=64",)), (64, 300_000, MERGED):
        workers = {
            "HTTP model": partial(rig.meter, rig.forwarder(topic, rig.instant_model(rows=size), *flags), count),
            "function, with its worker": partial(rig.meter, calling(*flags), count),
            "function, one call at a time": partial(rig.meter, calling(*flags[1:]), count // 2),
        }
        http, ours, _ = compare(f"a model that does nothing, {size} a call", workers, runs).values()
        scores.append(Score(f"CPU of a function against HTTP, {size} a call", ratios(ours, http, "cpu_us"), 1, True))
    return scores
