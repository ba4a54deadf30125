"""One run of a job on one worker. It starts from the last checkpoint, and may be cut off at any moment."""

import asyncio
import tempfile
from contextlib import AsyncExitStack, suppress
from pathlib import Path

import fsspec

from inferbus.errors import InferbusError
from inferbus.jobs.files import path_of
from inferbus.kafka.errors import KafkaError
from inferbus.payload.store import StoreUnavailable
from inferbus.runtime.loop import first_of
from inferbus_batch.inputs.file import InputFile
from inferbus_batch.worker.claim import Claim, Replaced, Workplace
from inferbus_batch.worker.lines import MAX_LINE_BYTES, Survey
from inferbus_batch.worker.serving import Serving
from inferbus_batch.worker.target import Unusable, target_of
from inferbus_schemas.batches import LineError


async def run_job(place: Workplace, job_id: str) -> None:
    state = (await place.topics.read()).job(job_id)
    if not state or state.progress.has_ended:
        return
    claim = Claim(place, state.order, state.progress)
    await claim.report()
    try:
        await _run(claim)
    except Exception as error:
        with suppress(Replaced, KafkaError, InferbusError, TimeoutError):
            await claim.note_failure(first_of(error))
        raise


async def _run(claim: Claim) -> None:
    async with AsyncExitStack() as stack:
        try:
            file = await _fetch(claim, stack)
        except StoreUnavailable:
            if claim.progress.checkpoint or not (stop := await claim.asked_stop()):
                raise
            await claim.end(stop)  # it has no lines to account for, so it needs no file
            return
        if claim.progress.checkpoint or await _validate(claim, file):
            await Serving(claim, file).serve(stack)


async def _fetch(claim: Claim, stack: AsyncExitStack) -> InputFile:
    """Returns the input as a file on this machine."""
    order, store = claim.order, claim.store
    size = await store.size(stored := path_of(order.file))
    if not (path := store.local(stored)):
        copy = stack.enter_context(tempfile.NamedTemporaryFile(prefix="inferbus-input-"))  # noqa: SIM115
        async for piece in store.pieces(stored, size):
            copy.write(piece)
        copy.flush()
        path = Path(copy.name)
    return InputFile(fsspec.filesystem("file"), str(path), order.file, size, None, MAX_LINE_BYTES)


async def _validate(claim: Claim, file: InputFile) -> bool:
    """Says whether the job may start. If not, it has ended."""
    order, progress, config = claim.order, claim.progress, claim.place.config
    survey = Survey(file, order.endpoint, config.batches.max_file_bytes)
    for _ in survey.steps():
        await asyncio.sleep(0)
        if stop := await claim.asked_stop():
            await claim.end(stop)
            return False
    errors = survey.errors
    if survey.model is not None:
        try:
            progress.name, progress.queue = await target_of(order, survey.model, config, claim.place.requester.admin)
        except Unusable as error:
            errors = [LineError(error.code, str(error), survey.model_line, "body.model"), *errors]
    if errors:
        progress.errors = errors
        await claim.end("failed")
        return False
    progress.model, progress.total = survey.model, survey.total
    return True
