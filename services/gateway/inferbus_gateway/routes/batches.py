"""OpenAI's Batches API. A batch worker runs the jobs."""

import hashlib
from time import time
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from inferbus.config.values import is_name, parse_duration
from inferbus.jobs.catalog import LONGEST_KEPT, JobState
from inferbus.jobs.endpoints import ENDPOINTS
from inferbus.requester.records import new_id
from inferbus_gateway.answers import Answer, answer
from inferbus_gateway.call import Call
from inferbus_gateway.refusal import Refusal
from inferbus_gateway.routes.files import checked_seconds, page
from inferbus_gateway.routes.openai import openai_error
from inferbus_gateway.routing import Routes
from inferbus_gateway.tokens import ANYONE
from inferbus_schemas.batches import ENDED, Order

routes = Routes("OpenAI's batches", "caller", openai_error)

_Metadata = dict[Annotated[str, Meta(max_length=64)], Annotated[str, Meta(max_length=512)]]


class _Expiry(Struct):
    seconds: int
    anchor: Literal["created_at"] = "created_at"


class _Asked(Struct):
    input_file_id: str
    endpoint: str
    completion_window: Annotated[str, Meta(max_length=32)] = "24h"
    metadata: Annotated[_Metadata, Meta(max_length=16)] | None = None
    output_expires_after: _Expiry | None = None


@routes.add("POST", "/v1/batches", query=("queue",))
async def create(call: Call) -> Answer:
    """Start a job on an uploaded file."""
    batches, caller, queue = call.gateway.batches, call.caller, call.queue
    batches.open_store()
    asked, now = await call.fields(_Asked), time()
    if asked.endpoint not in ENDPOINTS:
        raise Refusal(400, f"give `endpoint` as one of: {', '.join(ENDPOINTS)}")
    if queue and not is_name(queue):
        raise Refusal(400, f"{queue[:100]!r} is not the name of a queue")
    caller.check_queue(queue)
    expires_at, expiry = now + _seconds_in(asked.completion_window), asked.output_expires_after
    kept = checked_seconds(str(expiry.seconds), "output_expires_after") if expiry else LONGEST_KEPT
    file = await batches.file(caller.name, asked.input_file_id)
    if file.job:
        raise Refusal(400, "that file is the output of a batch; give one that was uploaded")
    key = call.idempotency_key
    order = Order(
        id=f"batch_{_digest(caller.name, key) if key else new_id().replace('-', '')}",
        owner=caller.name,
        file=file.id,
        size=file.size,
        endpoint=asked.endpoint,
        completion_window=asked.completion_window,
        created_at=now,
        expires_at=expires_at,
        output_seconds=kept,
        names=["*"] if caller is ANYONE else list(caller.names),
        queues=["*"] if caller is ANYONE else list(caller.queues),
        digest=_digest(caller.name, queue, asked),
        queue=queue,
        metadata=asked.metadata,
    )
    # OpenAI's clients send no key, but they do say that a call is a retry.
    is_retry = not key and call.request.headers.get("X-Stainless-Retry-Count", "0") != "0"
    return answer(as_batch(await batches.create(order, is_retry=is_retry)))


@routes.add("GET", "/v1/batches", query=("after", "limit"))
async def list_batches(call: Call) -> Answer:
    """List the caller's jobs, newest first."""
    jobs = [job for job in (await call.gateway.batches.catalog()).jobs() if job.order.owner == call.caller.name]
    if after := call.text("after"):
        jobs = jobs[next((at + 1 for at, job in enumerate(jobs) if job.order.id == after), len(jobs)) :]
    limit = call.count("limit", 20, 100)
    return page([as_batch(job) for job in jobs[:limit]], has_more=len(jobs) > limit)


@routes.add("GET", "/v1/batches/{id}")
async def retrieve(call: Call) -> Answer:
    """Describe a job, with its counts and usage so far."""
    return answer(as_batch(await call.gateway.batches.job(call.caller.name, call.path["id"])))


@routes.add("POST", "/v1/batches/{id}/cancel")
async def cancel(call: Call) -> Answer:
    """Cancel a job. It keeps what was finished."""
    batches = call.gateway.batches
    return answer(as_batch(await batches.cancel(await batches.job(call.caller.name, call.path["id"]))))


def as_batch(job: JobState) -> dict[str, Any]:
    order, progress, usage = job.order, job.progress, job.progress.usage
    errors = {"object": "list", "data": msgspec.to_builtins(progress.errors)} if progress.errors else None
    return {
        "id": order.id,
        "object": "batch",
        "endpoint": order.endpoint,
        "model": progress.model,
        "input_file_id": order.file,
        "completion_window": order.completion_window,
        "status": job.status,
        "errors": errors,
        "output_file_id": progress.output_file,
        "error_file_id": progress.error_file,
        "created_at": int(order.created_at),
        "expires_at": int(order.expires_at),
        "cancelling_at": job.cancellation.at if job.cancellation else None,
        **{f"{status}_at": progress.times.get(status) for status in ("in_progress", "finalizing", *ENDED)},
        "request_counts": {"total": progress.total, "completed": progress.completed, "failed": progress.failed},
        "usage": {
            "input_tokens": usage.prompt_tokens,
            "output_tokens": usage.completion_tokens,
            "total_tokens": usage.total_tokens,
            "input_tokens_details": {"cached_tokens": 0},
            "output_tokens_details": {"reasoning_tokens": 0},
        },
        "metadata": order.metadata,
    }


def _seconds_in(window: str) -> float:
    try:
        seconds = parse_duration(window)
    except ValueError:
        seconds = 0
    if not 0 < seconds <= LONGEST_KEPT:
        raise Refusal(400, "give `completion_window` as a duration of up to 30d, such as 24h")
    return seconds


def _digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:32]
