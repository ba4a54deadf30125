"""What the console shows and does. Each operation is the one that the command line runs."""

import asyncio
import heapq
from collections.abc import AsyncIterator, Awaitable
from contextlib import asynccontextmanager, suppress
from functools import cache
from typing import Annotated, Any

import msgspec
from msgspec.structs import replace
from prometheus_client import CONTENT_TYPE_LATEST

from inferbus.errors import InferbusError
from inferbus.kafka.records import Record
from inferbus.kafka.topics import exists
from inferbus.ops import steering
from inferbus.ops.causes import Cause, chosen_letters, gather_causes
from inferbus.ops.fleets import read_fleets, reloader_problem
from inferbus.ops.history import Histories
from inferbus.ops.letters import Selection, text_of
from inferbus.ops.replay import ReplayOptions, replay_dead_letters
from inferbus.ops.requests import as_shown, history_of
from inferbus.ops.status import gather_status, worst_first
from inferbus.payload import jsontext
from inferbus.runtime.clock import epoch_ms
from inferbus.telemetry.causes import counted
from inferbus.worker.endpoints import OwnAnswers
from inferbus_gateway.answers import Answer, answer
from inferbus_gateway.call import Call
from inferbus_gateway.directory import Directory
from inferbus_gateway.refusal import Refusal
from inferbus_gateway.routes.results import whole_result
from inferbus_gateway.routing import Routes
from inferbus_gateway.shared import SingleFlight, in_background, in_time
from inferbus_schemas import headers as h

routes = Routes("Operators", "operator", is_strict=True)

WINDOW = 15.0  # of the outcomes that a status counts
KEPT, MOST_POINTS = 86_400.0, 360
FRESH = 1.0
STATUS_PATIENCE = 20.0
EXAMPLES = 20
HISTORY_RECORDS = 20  # of one request
SHOWN_BYTES = 20_000


class _Pause(msgspec.Struct, forbid_unknown_fields=True):
    queue: str | None = None
    reason: str = ""


class _Resume(_Pause):
    all: bool = False


class _Traffic(msgspec.Struct, forbid_unknown_fields=True):
    percents: dict[str, Annotated[float, msgspec.Meta(ge=0, le=100)]] = {}
    reset: bool = False


@routes.add("GET", "/api/status")
async def status(call: Call) -> Answer:
    """What `inferbus status --json` says of every name."""
    directory = call.gateway.directory
    while not directory.problem:  # which tells of a frozen Kafka long before the status gives up
        with suppress(TimeoutError):
            async with asyncio.timeout(FRESH):
                return answer(await _status_of(directory).recent(FRESH))
    raise Refusal(503, directory.problem)


@routes.add("GET", "/api/operator")
async def operator(call: Call) -> Answer:
    """The name of the caller's token. It is empty where there are no tokens."""
    return answer({"name": call.caller.name})


@routes.add("GET", "/api/models/{name}/history", query=("since",))
async def history(call: Call) -> Answer:
    """Points for charts, and the timeline, of up to 24 hours."""
    async with _about(call) as name:
        directory, now_ms = call.gateway.directory, epoch_ms()
        reading = _histories_of(directory).of(call.gateway.admin, directory.config.kafka, directory.config.topics(name))
        activity, since_ms = await in_time(reading), now_ms - round(1000 * min(call.seconds("since") or KEPT, KEPT))
    # A name that is younger than the span gets finer steps.
    step_ms, points = activity.points(max(since_ms, activity.first_ms), now_ms, MOST_POINTS)
    span = {"since_ms": since_ms, "at_ms": now_ms, "step_ms": step_ms}
    return answer(span | {"points": points, "timeline": activity.timeline(since_ms, now_ms)})


@routes.add("GET", "/api/models/{name}/failures", query=("since",))
async def failures(call: Call) -> Answer:
    """Dead letters that are still open, by their cause, as `inferbus errors --json` lists them."""
    async with _about(call) as name:
        config = call.gateway.directory.config
        if not await exists(call.gateway.admin, config.topics(name).dead_letter):
            return answer([])
        return answer(await gather_causes(config, name, _selection(call), None))


@routes.add("POST", "/api/models/{name}/failures/examples", query=("since",))
async def examples(call: Call) -> Answer:
    """The latest requests that failed with the cause in the body, each with its error."""
    latest: list[Record] = []
    async with _about(call) as name:
        async for letters in chosen_letters(
            call.gateway.directory.config, name, _selection(call, await call.fields(Cause))
        ):
            latest = heapq.nlargest(EXAMPLES, (*latest, *letters), key=lambda letter: letter.timestamp)
    return answer(
        [
            {
                "id": text_of(each, h.ID),
                "failed_ms": each.timestamp,
                "message": text_of(each, h.ERROR_MESSAGE),
                **_shown(each),
            }
            for each in latest
        ]
    )


@routes.add("POST", "/api/models/{name}/failures/replay", query=("since",))
async def replay(call: Call) -> Answer:
    """Replay the requests that failed with the cause in the body, unless they were replayed before."""
    warnings: list[str] = []
    async with _about(call) as name:
        selection, options = _selection(call, await call.fields(Cause)), ReplayOptions(warn=warnings.append)
        count = await _to_its_end(
            replay_dead_letters(
                call.gateway.directory.config, name, selection, dry_run=False, report=lambda _: None, options=options
            )
        )
    words = f"Replayed {counted(count, 'dead letter')}." if count else "These were all replayed before."
    return answer({"message": words, "count": count, "warnings": warnings})


@routes.add("POST", "/api/models/{name}/pause")
async def pause(call: Call) -> Answer:
    """Pause a name, or its `queue`, with a `reason`."""
    asked, warnings = await call.fields(_Pause), list[str]()
    async with _about(call) as name:
        words = await _to_its_end(
            steering.pause(call.gateway.directory.config, name, asked.queue, asked.reason, warnings.append)
        )
    return answer({"message": words, "warnings": warnings})


@routes.add("POST", "/api/models/{name}/resume")
async def resume(call: Call) -> Answer:
    """Resume a name, or its `queue`. With `all`, the pauses of its queues end too."""
    asked, warnings, config = await call.fields(_Resume), list[str](), call.gateway.directory.config
    async with _about(call) as name:
        words = await _to_its_end(steering.resume(config, name, asked.queue, warnings.append, ends_all=asked.all))
    return answer({"message": words, "warnings": warnings})


@routes.add("POST", "/api/models/{name}/traffic")
async def traffic(call: Call) -> Answer:
    """Set the variants' `percents`, or `reset` them to the config's."""
    asked, warnings, config = await call.fields(_Traffic), list[str](), call.gateway.directory.config
    async with _about(call) as name:
        before, variants = await _to_its_end(
            steering.change_shares(config, name, asked.percents, warnings.append, reset=asked.reset)
        )
    words = "No share was changed." if variants == before else "The shares are changed."
    return answer({"message": words, "variants": variants, "warnings": warnings})


@routes.add("GET", "/api/requests/{id}")
async def search(call: Call) -> Answer:
    """Find a request among all names, with its result and its history."""
    return answer(await _found(call, call.path["id"]))


@routes.add("GET", "/api/requests", query=("id",))
async def search_by_query(call: Call) -> Answer:
    """The same, also for an id such as `..`, which a browser would take out of a path."""
    if not (request_id := call.request.query.get("id")):
        raise Refusal(400, "give the request's `id`")
    return answer(await _found(call, request_id))


@routes.add("GET", "/api/fleets")
async def fleets(call: Call) -> Answer:
    """The reloader's fleets and their replicas, and the names whose versions follow a fleet or MLflow."""
    admin, directory = call.gateway.admin, call.gateway.directory
    config = directory.config
    known = await in_time(read_fleets(admin, config.kafka))
    names = sorted({*config.models, *config.pipelines, *directory.indexers})
    return answer(
        {
            "fleets": [each for _, each in sorted(known.in_use.items())],
            "replicas": [*known.replicas.values()],
            "problem": await in_time(reloader_problem(admin, config.kafka)) if known.in_use else None,
            "names": {name: versioned for name in names if (versioned := config.topics(name).versioned)},
        }
    )


@routes.add("GET", "/metrics")
async def metrics(call: Call) -> Answer:
    """Metrics, for Prometheus. `gateway.http_port` serves them with no token."""
    return answer(await OwnAnswers(call.gateway.directory).metrics(), content_type=CONTENT_TYPE_LATEST)


@cache
def _histories_of(directory: Directory) -> Histories:
    return Histories(KEPT, WINDOW)


@cache
def _status_of(directory: Directory) -> SingleFlight[Any]:
    async def gather() -> Any:
        models = await in_time(gather_status(directory.config, (), WINDOW, _histories_of(directory)), STATUS_PATIENCE)
        return {
            "at_ms": epoch_ms(),
            "window_seconds": WINDOW,
            "models": [replace(each, timeline=[]) for each in worst_first(models) if ".batch." not in each.name],
        }

    return SingleFlight(gather)


@asynccontextmanager
async def _about(call: Call) -> AsyncIterator[str]:
    """Gives the name, once it is known to be one. What an operation then finds wrong is the operator's to mend."""
    name, directory = call.path["name"], call.gateway.directory
    if directory.problem:
        raise Refusal(503, directory.problem)
    if not directory.config.knows(name):
        await directory.indexer_of(name, call.caller)
    try:
        yield name
    except InferbusError as error:
        raise error if isinstance(error, Refusal) else Refusal(400, str(error)) from None


async def _to_its_end(operation: Awaitable[Any]) -> Any:
    """A closed tab does not stop an operation half way."""

    async def run() -> Any:
        return await operation

    return await asyncio.shield(in_background(run()))


async def _found(call: Call, request_id: str) -> list[dict[str, Any]]:
    found = []
    for ref, state in await call.gateway.search(call.caller, request_id):
        request = await call.gateway.request_in(state)
        result = state.result and (await whole_result(call, state.result)).decode(errors="replace")
        history = history_of(await call.gateway.records_in(state, HISTORY_RECORDS))
        shown = _shown(request) if request else {}
        found.append({"name": ref.indexer.name, "status": state.status, "result": result, "history": history, **shown})
    return found


def _selection(call: Call, cause: Cause | None = None) -> Selection:
    since = call.seconds("since")
    return Selection(
        since_ms=max(0, epoch_ms() - round(since * 1000)) if since else 0, cause=cause.includes if cause else None
    )


def _shown(request: Record) -> dict[str, Any]:
    """Its body is text, since a browser would round its numbers."""
    shown = as_shown(request)
    body = jsontext.encode(shown.body).decode(errors="replace")
    return {"headers": shown.headers, "body": f"{body[:SHOWN_BYTES]}…" if len(body) > SHOWN_BYTES else body}
