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
from typing import NamedTuple

from msgspec import msgpack

from inferbus.errors import ConfigError
from inferbus.runtime.processes import Child
from inferbus.transport import function_worker
from inferbus.transport.faults import Cause, Fault, timed_out
from inferbus.transport.function_worker import HEADER_BYTES, Answer, Batch, Setup, frame

log = logging.getLogger(__name__)

RELOAD_INTERVAL = 2.0
TRACE_INTERVAL = 10.0  # a bad row is called several times
EXIT_PATIENCE = 2.0

_DIED = OSError, EOFError
_read_answer = msgpack.Decoder(Answer).decode


class _Job(NamedTuple):
    message: bytes
    answer: asyncio.Future[Answer]


class _Worker(NamedTuple):
    child: Child
    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter

    async def ask(self, message: bytes) -> Answer:
        self.writer.write(message)
        return _read_answer(await self.reader.readexactly(int.from_bytes(await self.reader.readexactly(HEADER_BYTES))))

    async def fate(self) -> str:
        """How it ended, once its socket has closed."""
        await asyncio.to_thread(self.child.wait, EXIT_PATIENCE)
        status = self.child.process.returncode or 0
        hint = ", as happens when memory runs out" if status == -signal.SIGKILL else ""
        return f"was ended by {signal.Signals(-status).name}{hint}" if status < 0 else f"exited with status {status}"


class FunctionPool:
    def __init__(self, setup: Setup, workers: int, timeout: float) -> None:
        self._setup = setup
        self._workers = workers
        self._timeout = timeout
        self._jobs: asyncio.Queue[_Job] = asyncio.Queue()
        self._has_loaded = asyncio.Event()
        self.first_load = self._has_loaded.wait
        self._loaded = 0
        self._why_unloaded = f"{setup.import_path} is still loading"
        self._traces: dict[str, float] = {}  # with the time at which each may be logged again

    @property
    def problem(self) -> str | None:
        return None if self._loaded else self._why_unloaded

    async def run(self) -> None:
        """Raises ConfigError if the function has never loaded and a worker cannot load it."""
        async with asyncio.TaskGroup() as tasks:
            for _ in range(self._workers):
                tasks.create_task(self._keep_worker())

    def call(self, batch: Batch) -> asyncio.Future[Answer]:
        """The time limit runs from when a worker takes it. Cancelling it leaves that worker to finish."""
        job = _Job(frame(batch), asyncio.get_running_loop().create_future())
        self._jobs.put_nowait(job)
        return job.answer

    async def _keep_worker(self) -> None:
        while True:
            async with _started() as worker:
                if not (why := await self._load(worker)):
                    await self._serve(worker)
                    continue
            if not self._has_loaded.is_set():
                raise ConfigError(why)
            self._why_unloaded = why
            await asyncio.sleep(RELOAD_INTERVAL)

    async def _load(self, worker: _Worker) -> str:
        """Says why it could not."""
        try:
            answer = await worker.ask(frame(self._setup))
        except _DIED:
            return f"a worker {await worker.fate()} while it loaded {self._setup.import_path}"
        self._log_trace(answer)
        return answer.error

    async def _serve(self, worker: _Worker) -> None:
        """Returns when the worker must be replaced."""
        self._loaded += 1
        self._has_loaded.set()
        try:
            while True:
                job = await self._jobs.get()
                if worker.reader.at_eof():  # it died while idle, which is no request's fault
                    self._jobs.put_nowait(job)
                    log.warning("an idle worker %s; starting another", await worker.fate())
                    return
                if not job.answer.done() and (fault := await self._work(worker, job)):
                    break
        finally:
            self._loaded -= 1
        self._why_unloaded = f"its worker is being replaced, since {fault.message}"
        log.warning("%s; starting another worker", fault.message)
        if not job.answer.done():
            job.answer.set_exception(fault)

    async def _work(self, worker: _Worker, job: _Job) -> Fault | None:
        try:
            async with asyncio.timeout(self._timeout):
                answer = await worker.ask(job.message)
        except TimeoutError:
            return timed_out("the function", self._timeout)
        except _DIED:
            return Fault(Cause.FAILED, f"the function's worker {await worker.fate()}")
        self._log_trace(answer)
        if not job.answer.done():
            job.answer.set_result(answer)
        return None

    def _log_trace(self, answer: Answer) -> None:
        if answer.trace:
            now, place = monotonic(), "".join(line for line in answer.trace.splitlines() if line.startswith("  File"))
            self._traces = {each: quiet for each, quiet in self._traces.items() if quiet > now}
            if place not in self._traces:
                self._traces[place] = now + TRACE_INTERVAL
                log.warning("%s", answer.error, extra={"trace": answer.trace})


@asynccontextmanager
async def _started() -> AsyncIterator[_Worker]:
    ours, theirs = socket.socketpair()
    with theirs:
        command = sys.executable, "-P", "-u", "-m", function_worker.__name__, str(theirs.fileno())
        child = Child(command, pass_fds=[theirs.fileno()], stdout=2)  # a command's own output stays clean
    try:
        reader, writer = await asyncio.open_connection(sock=ours, limit=2**20)
        try:
            yield _Worker(child, reader, writer)
        finally:
            writer.close()
    finally:
        with suppress(OSError):
            os.killpg(child.process.pid, signal.SIGKILL)  # its own session, so only what the function started
        await asyncio.to_thread(child.stop, 0)
