"""Keeps the processes that run the operator's function, and replaces one that dies, overruns or runs out of memory."""

import asyncio
import logging
from math import inf
from time import monotonic

from inferbus.errors import ConfigError
from inferbus.runtime.processes import Child
from inferbus.transport.faults import STILL_LOADING, Cause, Fault, timed_out
from inferbus.transport.function_link import Job, Link
from inferbus.transport.function_process import fate_of, started_worker
from inferbus.transport.function_worker import Answer, Batch, Setup, frame

log = logging.getLogger(__name__)

RELOAD_INTERVAL = 2.0
TRACE_INTERVAL = 10.0  # a bad row is called several times
LEAST_PATIENCE, LOADS_OF_PATIENCE = 10.0, 5


class FunctionPool:
    def __init__(self, setup: Setup, workers: int, timeout: float) -> None:
        self._setup = setup
        self._workers = workers
        self._timeout = timeout
        self._ready: list[Link] = []
        self.loaded = asyncio.Event()
        self._patience = max(timeout, LEAST_PATIENCE)  # with a function that is loading again
        self._last_ready_at = inf
        self._why_unready = f"{setup.import_path} {STILL_LOADING}"
        self.logs_only_places = False  # since an exception's words may repeat its request
        self._traces: dict[str, float] = {}  # with the time at which each may be logged again

    @property
    def problem(self) -> str | None:
        return None if self._ready else self._why_unready

    @property
    def is_whole(self) -> bool:
        return len(self._ready) == self._workers

    @property
    def is_idle(self) -> bool:
        return not any(link.jobs for link in self._ready)

    @property
    def is_stuck(self) -> bool:
        """Whether it has had no worker for much longer than it took to load."""
        return not self._ready and monotonic() > self._last_ready_at + self._patience

    async def run(self) -> None:
        """Raises ConfigError if the function has never loaded and a worker cannot load it."""
        async with asyncio.TaskGroup() as tasks:
            for _ in range(self._workers):
                tasks.create_task(self._keep_worker())

    def call(self, batch: Batch) -> asyncio.Future[Answer]:
        """Queues a call.

        The time limit runs from when a worker begins it. Cancelling it leaves that worker to finish.
        """
        self._send(job := Job(frame(batch), asyncio.get_running_loop().create_future()))
        return job.answer

    def is_at_work_on(self, answer: asyncio.Future[Answer]) -> bool:
        return answer.done() or any(link.jobs and link.jobs[0].answer is answer for link in self._ready)

    def log_trace(self, answer: Answer) -> None:
        now, place = monotonic(), "\n".join(line for line in answer.trace.splitlines() if line.startswith("  File"))
        self._traces = {each: quiet for each, quiet in self._traces.items() if quiet > now}
        if place and place not in self._traces:
            self._traces[place] = now + TRACE_INTERVAL
            words, trace = ("the function raised", place) if self.logs_only_places else (answer.error, answer.trace)
            log.warning("%s", words, extra={"trace": trace})

    def _send(self, job: Job) -> None:
        best = None
        for link in self._ready:
            if link.is_open and (best is None or len(link.jobs) < len(best.jobs)):
                best = link
        if best:
            best.send(job)
        else:  # its requests then wait as in any outage, where a deadline or a cancel can reach them
            job.answer.set_exception(Fault(Cause.UNREACHABLE, self._why_unready))

    async def _keep_worker(self) -> None:
        first: Job | None = None  # for the next worker, whose predecessor could not judge it
        patience = None  # a first load may take any time
        while True:
            async with started_worker() as (child, link):
                if not (why := await self._load(child, link, patience)):
                    first, patience = await self._serve(child, link, first), self._patience
                    continue
            if not self.loaded.is_set():
                raise ConfigError(why)
            self._why_unready = why
            if first and not first.answer.done():
                self._send(first)
            first = None
            await asyncio.sleep(RELOAD_INTERVAL)

    async def _load(self, child: Child, link: Link, patience: float | None) -> str:
        """Returns why the worker could not load the function, or nothing if it could."""
        link.send(job := Job(frame(self._setup), asyncio.get_running_loop().create_future()))
        closing, began = asyncio.ensure_future(link.closed.wait()), monotonic()
        try:
            await asyncio.wait([job.answer, closing], timeout=patience, return_when=asyncio.FIRST_COMPLETED)  # type: ignore[type-var]
        finally:
            closing.cancel()
        if not job.answer.done():
            fate = await fate_of(child) if link.closed.is_set() else f"hung for {patience:.0f}s"
            return f"a worker {fate} while it loaded {self._setup.import_path}"
        if not self.loaded.is_set():
            self._patience = max(self._patience, LOADS_OF_PATIENCE * (monotonic() - began))
        self.log_trace(job.answer.result())
        return job.answer.result().error

    async def _serve(self, child: Child, link: Link, first: Job | None) -> Job | None:
        """Returns when the worker must be replaced, with any job that the next one must do first."""
        self.loaded.set()
        self._ready.append(link)
        if first and not first.answer.done():
            link.send(first)
        has_overrun = await link.outlast(self._timeout)
        link.transport.abort()
        self._ready.remove(link)
        self._why_unready, self._last_ready_at = "its worker is being replaced", monotonic()
        last = link.last_answer
        unfinished = link.jobs.popleft() if link.jobs and (not last or last.is_void) else None
        for job in [job for job in link.jobs if not job.answer.done()]:
            self._send(job)
        if last:
            log.warning("the function's worker %s; starting another worker", last.retires)
            return unfinished
        fault = timed_out("the function", self._timeout)
        if not has_overrun:
            fault = Fault(Cause.FAILED, f"the function's worker {await fate_of(child)}")
        log.warning("%s; starting another worker", fault.message)
        if unfinished and not unfinished.answer.done():
            unfinished.answer.set_exception(fault)
        return None
