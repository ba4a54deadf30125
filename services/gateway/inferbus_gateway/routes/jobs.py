"""The console's view of every token's jobs."""

from time import time
from typing import Any

from inferbus.jobs.catalog import JobState
from inferbus_gateway.answers import Answer, answer
from inferbus_gateway.call import Call
from inferbus_gateway.routes.batches import as_batch
from inferbus_gateway.routing import Routes

routes = Routes("Operators", "operator", is_strict=True)

MOST_SHOWN = 200


@routes.add("GET", "/api/jobs")
async def list_jobs(call: Call) -> Answer:
    """List the unfinished jobs of all tokens, and then the newest that have ended."""
    jobs = sorted((await call.gateway.batches.catalog()).jobs(), key=lambda job: job.progress.has_ended)
    return answer({"jobs": [_shown(job) for job in jobs[:MOST_SHOWN]]})


@routes.add("POST", "/api/jobs/{id}/cancel")
async def cancel(call: Call) -> Answer:
    """Cancel any token's job."""
    batches = call.gateway.batches
    job = await batches.cancel(await batches.job(None, call.path["id"]))
    return answer({"message": f"{job.order.id} is {job.status}. It keeps what was finished.", "warnings": []})


def _shown(job: JobState) -> dict[str, Any]:
    progress = job.progress
    more = {
        "owner": job.order.owner,
        "queue": progress.queue,
        "problem": progress.problem,
        "is_unattended": job.is_unattended(time()),
        "seconds_left": job.seconds_left(time()),
    }
    return as_batch(job) | more
