"""Keeps the processes that run the operator's function, and replaces one that dies or overruns."""

import asyncio
import logging
import os
import signal
import socket
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from time import monotonic

from inferbus.errors import ConfigError
from inferbus.runtime.processes import Child
from inferbus.transport import function_worker
from inferbus.transport.faults import Cause, Fault, timed_out
from inferbus.transport.function_link import Job, Link
from inferbus.transport.function_worker import Answer, Batch, Setup, frame

log = logging.getLogger(__name__)

RELOAD_INTERVAL = 2.0
TRACE_INTERVAL = 10.0  # a bad row is called several times
EXIT_PATIENCE = 2.0


class FunctionPool:
    def __init__(self, setup: Setup, workers: int, timeout: float) -> None:
        self._setup = setup
        self._workers = workers
        self._timeout = timeout
        self._ready: list[Link] = []
        self._has_loaded = False
        self._why_unready = f"{setup.import_path} is still loading"
        self._traces: dict[str, float] = {}  # with the time at which each may be logged again

    @property
    def problem(self) -> str | None:
        return None if self._ready else self._why_unready

    async def run(self) -> None:
        """Raises ConfigError if the function has never loaded and a worker cannot load it."""
        async with asyncio.TaskGroup() as tasks:
            for _ in range(self._workers):
                tasks.create_task(self._keep_worker())

    def call(self, batch: Batch) -> asyncio.Future[Answer]:
        """The time limit runs from when a worker begins it. Cancelling it leaves that worker to finish."""
        self._send(job := Job(frame(batch), asyncio.get_running_loop().create_future()))
        return job.answer

    def is_at_work_on(self, answer: asyncio.Future[Answer]) -> bool:
        return answer.done() or any(link.jobs and link.jobs[0].answer is answer for link in self._ready)

    def log_trace(self, answer: Answer) -> None:
        now, place = monotonic(), "".join(line for line in answer.trace.splitlines() if line.startswith("  File"))
        self._traces = {each: quiet for each, quiet in self._traces.items() if quiet > now}
        if place and place not in self._traces:
            self._traces[place] = now + TRACE_INTERVAL
            log.warning("%s", answer.error, extra={"trace": answer.trace})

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
        while True:
            async with _started() as (child, link):
                if not (why := await self._load(child, link)):
                    await self._serve(child, link)
                    continue
            if not self._has_loaded:
                raise ConfigError(why)
            self._why_unready = why
            await asyncio.sleep(RELOAD_INTERVAL)

    async def _load(self, child: Child, link: Link) -> str:
        """Says why it could not."""
        link.send(job := Job(frame(self._setup), asyncio.get_running_loop().create_future()))
        closing = asyncio.ensure_future(link.closed.wait())
        try:
            await asyncio.wait([job.answer, closing], return_when=asyncio.FIRST_COMPLETED)  # type: ignore[type-var]
        finally:
            closing.cancel()
        if not job.answer.done():
            return f"a worker {await _fate_of(child)} while it loaded {self._setup.import_path}"
        self.log_trace(job.answer.result())
        return job.answer.result().error

    async def _serve(self, child: Child, link: Link) -> None:
        """Returns when the worker must be replaced. Only the job that it was at is blamed."""
        self._has_loaded = True
        self._ready.append(link)
        has_overrun = await link.outlast(self._timeout)
        link.transport.abort()
        self._ready.remove(link)
        self._why_unready = "its worker is being replaced"
        blamed = link.jobs.popleft() if link.jobs else None
        for job in [job for job in link.jobs if not job.answer.done()]:
            self._send(job)
        fault = timed_out("the function", self._timeout)
        if not has_overrun:
            fault = Fault(Cause.FAILED, f"the function's worker {await _fate_of(child)}")
        log.warning("%s; starting another worker", fault.message)
        if blamed and not blamed.answer.done():
            blamed.answer.set_exception(fault)


async def _fate_of(child: Child) -> str:
    """How it ended, once its socket has closed."""
    await asyncio.to_thread(child.wait, EXIT_PATIENCE)
    if (status := child.process.returncode or 0) >= 0:
        return f"exited with status {status}"
    name = next((each.name for each in signal.Signals if each == -status), f"signal {-status}")
    return f"was ended by {name}{', as happens when memory runs out' if name == 'SIGKILL' else ''}"


@asynccontextmanager
async def _started() -> AsyncIterator[tuple[Child, Link]]:
    ours, theirs = socket.socketpair()
    with theirs:
        command = sys.executable, "-P", "-u", "-m", function_worker.__name__, str(theirs.fileno())
        child = Child(command, pass_fds=[theirs.fileno()], stdout=2)  # a command's own output stays clean
    try:
        transport, link = await asyncio.get_running_loop().create_connection(Link, sock=ours)
        try:
            yield child, link
        finally:
            transport.abort()
    finally:
        with suppress(OSError):
            os.killpg(child.process.pid, signal.SIGKILL)  # its own session, so only what the function started
        await asyncio.to_thread(child.stop, 0)
