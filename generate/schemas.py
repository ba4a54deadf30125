"""JSON Schema for each record and for the config, Connect's schema for a row, and AsyncAPI for the topics."""

import re
from importlib.metadata import version
from typing import Any, NamedTuple

import msgspec
import yaml
from pydantic import BaseModel

from generate import as_json
from inferbus.config import Config
from inferbus_schemas import activity, batches, budget, control, flat_rows, fleets, hooks, stages
from inferbus_schemas import headers as h
from inferbus_schemas.chunks import Chunk
from inferbus_schemas.replayed import Replayed
from inferbus_schemas.result import Result
from inferbus_schemas.started import Started

DRAFT = {"$schema": "http://json-schema.org/draft-07/schema#"}  # the one that AsyncAPI, Helm and editors all read

RECORDS: dict[str, Any] = {
    "result": Result,
    "row": flat_rows.Envelope,
    "started": Started,
    "chunk": Chunk,
    "hook-event": hooks.Event,
    "callback": hooks.Callback,
    "latency-report": stages.Report,
    "control": control.Entry,
    "activity": activity.Counts | activity.Event,
    "spending": budget.Spending,
    "saved-commit": control.SavedCommit,
    "replayed": Replayed,
    "batch-order": batches.Order,
    "batch-state": batches.State,
    "discovery-event": fleets.DiscoveryEvent,
    "fleet-command": fleets.Command,
    "fleet-status": fleets.Fleet | fleets.Replica,
    "fleet-heartbeat": fleets.ReloaderBeat | fleets.ServiceBeat,
}


class Topic(NamedTuple):
    address: str
    about: str
    record: str | None  # None for a body that is the model's business
    actions: tuple[str, ...]  # inferbus's own
    headers: tuple[str, ...] = ()
    body: str = "Exactly what the model server expects."
    is_ours: bool = True  # so that its name starts with the prefix


_BOTH = "receive", "send"
_ON_REQUESTS = *h.ON_REQUESTS, h.EMIT, h.STREAM, h.EVENT, h.REPLAY
_ON_LETTERS = (h.ID, h.EVENT, *sorted(h.DEAD_LETTER_ONLY))
TOPICS = {
    "requests": Topic("{name}.requests", "Requests for a model or a pipeline.", None, ("receive",), _ON_REQUESTS),
    "queues": Topic("{name}.requests.{queue}", "With `queues`: one's requests.", None, ("receive",), _ON_REQUESTS),
    "results": Topic("{name}.results", "Every outcome, of all three kinds.", "result", ("send",), (h.ID, h.STATUS)),
    "deadLetters": Topic("{name}.dead-letter", "Each failed request as it came.", None, ("send",), _ON_LETTERS),
    "source": Topic(
        "{source}", "With `source`: someone else's events. It is never written to.", None, ("receive",),
        ("traceparent",), "An event in `source.format`. A tombstone deletes its key.", is_ours=False,
    ),
    "emitted": Topic(
        "{emit}", "With `emit`: a plain record for an outcome.", None, ("send",),
        (h.ID, h.SOURCE_KEY), "The entry's `value`, in its `format`, or a tombstone.", is_ours=False,
    ),
    "shadow": Topic("{name}.shadow", "With a shadow variant: its outcomes.", "result", ("send",), (h.ID, h.STATUS)),
    "usage": Topic(
        "{name}.usage", "With `openai`: the results, without outputs, that the result topic does not get.", "result",
        ("send",), (h.ID, h.STATUS),
    ),
    "rows": Topic("{name}.rows", "With `flat_rows`: each outcome as a row, keyed by id.", "row", ("send",)),
    "started": Topic("{name}.started", "With `track_started`: a request's first call has begun.", "started", ("send",)),
    "chunks": Topic("{name}.chunks", "With `inferbus-stream`: tokens as they come.", "chunk", ("send",), (h.ID,)),
    "callbacks": Topic("{name}.hook.callback", "Callbacks that are owed.", "callback", _BOTH),
    "waitingCallbacks": Topic("{name}.hook.callback.waiting", "Callbacks to hosts that are down.", "callback", _BOTH),
    "hookDeadLetters": Topic(
        "{name}.hook.{hook}.dead-letter", "What a hook gave up on.", None, ("send",), (h.ID, h.ERROR_CODE)
    ),
    "control": Topic("{name}.control", "Commands for a name's services, and their reports.", "control", _BOTH),
    "checkpoints": Topic("{name}.checkpoints", "With exactly-once: a copy of each commit.", "saved-commit", _BOTH),
    "replayed": Topic("{name}.replayed", "Which dead letters `replay` has sent.", "replayed", _BOTH),
    "hooks": Topic("{name}.hook.{hook}", "What your own hook is owed, as in the request log.", "hook-event", _BOTH),
    "stages": Topic(
        "{name}.stage.{stage}", "Requests for a pipeline's later stages. A queue adds `.QUEUE`.", None, _BOTH,
        (*h.ON_REQUESTS, h.TIMINGS, h.ATTEMPTS, h.CARRIED, h.EVENT, h.REPLAY, h.PASS),
    ),
    "activity": Topic("{name}.activity", "Its services' counts and events.", "activity", _BOTH),
    "budget": Topic("{name}.budget", "With a budget: what its replicas have spent.", "spending", _BOTH),
    "latency": Topic("{name}.latency", "What a pipeline's stages tell each other.", "latency-report", _BOTH),
    "batchJobs": Topic("batches.jobs", "Jobs from the gateway's `/v1/batches`.", "batch-order", _BOTH),
    "batchState": Topic("batches.state", "Their files, cancels and progress.", "batch-state", _BOTH),
    "discovery": Topic("fleets.discovery", "Replicas that come and go.", "discovery-event", ("receive",)),
    "commands": Topic("fleets.commands", "Changes to what a fleet should serve.", "fleet-command", ("receive",)),
    "status": Topic("fleets.status", "The latest state of each fleet and replica.", "fleet-status", ("send",)),
    "heartbeats": Topic("fleets.heartbeats", "Living reloaders, and what services call.", "fleet-heartbeat", _BOTH),
}  # fmt: skip


def files() -> dict[str, str]:
    return {
        **{f"schemas/records/{name}.schema.json": as_json(record_schema(kind)) for name, kind in RECORDS.items()},
        "schemas/connect/row.json": as_json(flat_rows.CONNECT_SCHEMA),
        "schemas/inferbus.schema.json": as_json(DRAFT | config_schema()),
        "schemas/asyncapi.yaml": yaml.safe_dump(asyncapi(), sort_keys=False, width=120),
    }


def record_schema(kind: Any) -> dict[str, Any]:
    (top,), definitions = msgspec.json.schema_components([kind], ref_template="#/definitions/{name}")
    if "$ref" in top:  # draft 7 ignores whatever stands beside a reference
        top = definitions.pop(top["$ref"].rpartition("/")[2])
    schema: dict[str, Any] = _portable(DRAFT | top | ({"definitions": definitions} if definitions else {}))
    return schema


def model_schema(model: type[BaseModel]) -> dict[str, Any]:
    schema = model.model_json_schema(ref_template="#/definitions/{model}")
    schema["definitions"] = schema.pop("$defs", {})
    portable: dict[str, Any] = _portable(schema)
    return portable


def config_schema(number_as_text: str = "number") -> dict[str, Any]:
    """`number_as_text` is the JSON type of the numbers that may stand for text."""
    schema: dict[str, Any] = model_schema(Config) | {"patternProperties": {"^x-": {}}}
    for section in schema["definitions"].values():
        section["properties"] = {
            name: _as_written(value, number_as_text) for name, value in section["properties"].items()
        }
    schema["definitions"]["variable"] = {"type": "string", "pattern": r"\$\{"}
    return schema


def _as_written(setting: dict[str, Any], number_as_text: str) -> dict[str, Any]:
    """A file may give any value as `${VAR}`, and a name as a number."""
    if "$ref" in setting:
        return {"$ref": setting["$ref"]}
    notes = {name: setting.pop(name) for name in ("description", "default") if name in setting}
    forms = setting.pop("anyOf", [setting])
    if any(form.get("type") in ("array", "object") for form in forms):
        return notes | {"anyOf": forms}
    forms = [{"type": ["string", number_as_text]} if form == {"type": "string"} else form for form in forms]
    return notes | {"anyOf": [*forms, {"$ref": "#/definitions/variable"}]}


def _portable(schema: Any) -> Any:
    """Without what only Python reads, or what says nothing."""
    if isinstance(schema, list):
        return list(map(_portable, schema))
    if not isinstance(schema, dict):
        return schema.replace(r"\Z", "$") if isinstance(schema, str) else schema
    noise = ("title", "format", "gt", "le", "discriminator")
    return {name: _portable(value) for name, value in schema.items() if name not in noise or _is_property(name, value)}


def _is_property(name: str, value: Any) -> bool:
    return name == "format" and isinstance(value, dict)


def asyncapi() -> dict[str, Any]:
    return {
        "asyncapi": "3.0.0",
        "info": {"title": "inferbus", "version": version("inferbus"), "description": _ABOUT},
        "defaultContentType": "application/json",
        "channels": {name: _channel(topic) for name, topic in TOPICS.items()},
        "operations": {
            f"{action}{name[0].upper()}{name[1:]}": {"action": action, "channel": {"$ref": f"#/channels/{name}"}}
            for name, topic in TOPICS.items()
            for action in topic.actions
        },
    }


def _channel(topic: Topic) -> dict[str, Any]:
    body = {"description": topic.body}
    message: dict[str, Any] = {"payload": {"$ref": f"records/{topic.record}.schema.json"} if topic.record else body}
    if topic.headers:
        message["headers"] = {"type": "object", "properties": {name: {"type": "string"} for name in topic.headers}}
    address = f"{{prefix}}.{topic.address}" if topic.is_ours else topic.address
    parameters = {name: {"default": "inferbus"} if name == "prefix" else {} for name in re.findall(r"{(\w+)}", address)}
    return {"address": address, "description": topic.about, "parameters": parameters, "messages": {"record": message}}


_ABOUT = "The topics of inferbus, in format 1. Formats only gain fields, so ignore those that you do not know."
