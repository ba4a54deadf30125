"""Takes a checked file's lines through the model, and makes the job's files."""

import asyncio
import logging
from collections import deque
from collections.abc import Iterator
from contextlib import AsyncExitStack, suppress
from itertools import islice
from math import inf
from time import monotonic, time

from inferbus.config import Topics
from inferbus.config.topics import in_queue
from inferbus.control.topic import cancels_of, with_layout, write_control
from inferbus.errors import InferbusError
from inferbus.jobs.files import new_file_id, path_of
from inferbus.kafka.errors import KafkaError
from inferbus.kafka.reader import Offsets, Reader, open_reader
from inferbus.telemetry.metrics import JOB_LINES
from inferbus_batch.inputs.file import InputFile
from inferbus_batch.inputs.item import Item
from inferbus_batch.job import Job, SendOptions
from inferbus_batch.worker.claim import Claim
from inferbus_batch.worker.lines import items_of
from inferbus_batch.worker.parts import ERROR, OUTPUT, Parts
from inferbus_batch.worker.rows import FileRows
from inferbus_schemas import headers as h
from inferbus_schemas.batches import Checkpoint, File, Status

log = logging.getLogger(__name__)

REPORT_INTERVAL = 1.0
PART_INTERVAL, PART_BYTES = 15.0, 8 * 2**20  # a takeover reads this much of the result topic again
STOP_PATIENCE = 10.0  # for the outcomes of what was in flight when a job was stopped


class _Unanswered(Exception):
    """The job was stopped, and nothing says what became of its last requests."""


class Serving:
    def __init__(self, claim: Claim, file: InputFile) -> None:
        self._claim, self._place, self._order, self._file = claim, claim.place, claim.order, file
        self._progress, self._store = claim.progress, claim.store
        self._name = claim.progress.name or ""
        self._storing = asyncio.Lock()
        self._stored_at = self._reported_at = monotonic()
        self._stopped_at = inf
        self._storing_task: asyncio.Task[None] | None = None
        self._recent: deque[tuple[float, int]] = deque(maxlen=30)  # when it reported, and how many lines were done

    async def serve(self, stack: AsyncExitStack) -> None:
        requester, progress, order = self._place.requester, self._progress, self._order
        self._config = config = await with_layout(requester.admin, self._place.config, self._name)
        self._topics: Topics = config.topics(self._name)
        topic = in_queue(self._topics.requests, progress.queue)
        await requester.prepare(self._name, None, topic, self._topics.results)
        results = await stack.enter_async_context(open_reader(requester.admin, config.kafka, self._topics.results))
        self._requests = await stack.enter_async_context(open_reader(requester.admin, config.kafka, topic))
        if not (saved := progress.checkpoint):
            ends = [_by_name(await each.end_offsets()) for each in (results, self._requests)]
            saved = progress.checkpoint = Checkpoint(ends[0], ends[1])
            await self._claim.report("in_progress")
        self._parts = Parts(self._store, order.id, progress.run, progress.total, saved)
        stack.callback(self._parts.close)
        stack.callback(lambda: self._storing_task and self._storing_task.cancel())
        self._rows = FileRows(self._name, order, saved.usage, progress.stop)
        # The job's own deadline takes the place of the name's, which is for live requests.
        headers: h.HeaderList = [(h.DEADLINE, b"%d" % (order.expires_at * 1000)), (h.EMIT, b"false")]
        if order.owner:
            headers.append((h.OWNER, order.owner.encode()))
        step = config.first_step(self._name)
        calls = step.concurrency if step and step.concurrency != "auto" else None
        with self._place.windows.share(topic, calls) as window:
            options = SendOptions(window, headers=headers, keeps_cancelled=True, before_sending=self._before_sending)
            self._job = Job(self._items(), self._parts, self._rows, options)
            self._counted = self._job.done, self._job.failed
            if self._job.done < progress.total:
                await self._find_sent(saved, results)
                try:
                    await self._job.run(topic, requester, results, self._watch)
                except* _Unanswered:
                    log.warning("%s has not answered the last requests of the job %s", self._name, order.id)
        await self._finish()

    def _items(self) -> Iterator[Item]:
        return items_of(self._file, self._order.endpoint, self._topics, self._parts.had)

    async def _find_sent(self, saved: Checkpoint, results: Reader) -> None:
        """Tells the job what earlier runs have sent, unless Kafka has deleted results that none of them had read."""
        firsts = _by_name(await results.first_offsets())
        if all(first <= saved.results.get(at, 0) for at, first in firsts.items()):
            ends = await self._requests.end_offsets()
            starts = {at: saved.requests.get(f"{at.topic}-{at.partition}", 0) for at in ends}
            await self._job.expect(saved.sent, self._requests.between(starts, ends))

    async def _before_sending(self) -> None:
        await self._place.settled()
        await self._stop_if_asked()
        if self._parts.unstored_bytes > 4 * PART_BYTES:  # the store is slower than the model
            await self._checkpoint()

    async def _stop_if_asked(self) -> None:
        asked = await self._claim.asked_stop()
        self._rows.stop = self._rows.stop or asked
        if self._rows.stop:
            self._job.stop_sending()

    async def _watch(self, idle: float) -> None:
        await self._stop_if_asked()
        now = monotonic()
        if self._rows.stop and self._job.has_sent_all and self._stopped_at == inf:
            self._stopped_at = now
            await self._withdraw()
        if min(idle, now - self._stopped_at) > STOP_PATIENCE:
            raise _Unanswered
        if self._parts.unstored_bytes >= PART_BYTES or now > self._stored_at + PART_INTERVAL:
            # The job cancels its watch when it ends, and rows that are on their way must still reach the store.
            self._storing_task = asyncio.create_task(self._checkpoint())
            await asyncio.shield(self._storing_task)
        elif now > self._reported_at + REPORT_INTERVAL:
            await self._report()

    async def _withdraw(self) -> None:
        """Cancels the job's requests. Without the right to, they are served, and their results are kept or ignored."""
        with suppress(KafkaError, InferbusError):
            await write_control(self._place.requester.admin, self._config, self._name, *cancels_of([], self._order.id))

    async def _checkpoint(self, status: Status | None = None) -> None:
        async with self._storing:
            job, saved = self._job, self._progress.checkpoint
            assert saved
            requests = _by_name(await self._requests.end_offsets())
            if not (sent := await job.sent_so_far()):  # asked second, so that it covers all before those offsets
                requests, sent = saved.requests, saved.sent
            job.save()
            self._progress.checkpoint = await self._parts.store(requests, sent, self._rows.usage)
            self._stored_at = monotonic()
            await self._report(status)

    async def _report(self, status: Status | None = None) -> None:
        progress, now = self._progress, monotonic()
        self._job.save()
        done, failed = self._parts.counts()
        new, new_failures = done - self._counted[0], failed - self._counted[1]
        JOB_LINES.labels(self._name, "completed").inc(new - new_failures)
        JOB_LINES.labels(self._name, "failed").inc(new_failures)
        self._recent.append((now, done))
        since, done_then = self._recent[0]
        progress.problem = progress.failing_since = None
        self._counted, self._reported_at = (done, failed), now
        if done >= progress.completed + progress.failed:  # after a takeover, it first has to catch up
            progress.completed, progress.failed, progress.usage = done - failed, failed, self._rows.usage
        progress.rate, progress.stop = (done - done_then) / max(now - since, 0.1), self._rows.stop
        await self._claim.report(status)

    async def _finish(self) -> None:
        progress, parts, rows = self._progress, self._parts, self._rows
        if self._storing_task:
            await self._storing_task
        if rows.stop and parts.counts()[0] < progress.total:
            items = enumerate(self._items())
            while some := list(islice(items, 1000)):
                parts.save((at, rows.stop, rows.unserved(at, item)) for at, item in some if not parts.had(at))
                await (self._checkpoint() if parts.unstored_bytes >= PART_BYTES else asyncio.sleep(0))
        await self._checkpoint(None if rows.stop else "finalizing")
        progress.output_file, progress.error_file = await self._make_file(OUTPUT), await self._make_file(ERROR)
        is_cancelled = await self._claim.asked_stop() == "cancelled"
        await self._claim.end("cancelled" if is_cancelled else rows.stop or "completed")

    async def _make_file(self, kind: str) -> str | None:
        if not self._parts.has(kind):
            return None
        order, file_id = self._order, new_file_id()
        size, now = await self._store.write(path_of(file_id), self._parts.joined(kind)), int(time())
        name = f"{order.id}_{kind}.jsonl"
        await self._place.topics.write(
            File(file_id, order.owner, name, size, now, now + order.output_seconds, order.id)
        )
        return file_id


def _by_name(offsets: Offsets) -> dict[str, int]:
    return {f"{at.topic}-{at.partition}": offset for at, offset in offsets.items()}
