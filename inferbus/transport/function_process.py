"""Starts and ends a function's worker, with whatever the function has started."""

import asyncio
import os
import signal
import socket
import sys
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress

from inferbus.runtime.processes import Child
from inferbus.runtime.stderr import STDERR
from inferbus.transport import function_worker
from inferbus.transport.function_link import Link

EXIT_PATIENCE = 2.0


@asynccontextmanager
async def started_worker() -> AsyncIterator[tuple[Child, Link]]:
    ours, theirs = socket.socketpair()
    with _relayed_to_stderr() as output:
        with theirs:
            command = sys.executable, "-P", "-u", "-m", function_worker.__name__, str(theirs.fileno())
            child = Child(command, with_offspring=True, pass_fds=[theirs.fileno()], stdout=output, stderr=output)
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


async def fate_of(child: Child) -> str:
    """Says how a worker ended, once its socket has closed."""
    await asyncio.to_thread(child.wait, EXIT_PATIENCE)
    if (status := child.process.returncode or 0) >= 0:
        return f"exited with status {status}"
    name = next((each.name for each in signal.Signals if each == -status), f"signal {-status}")
    return f"was ended by {name}{', as happens when memory runs out' if name == 'SIGKILL' else ''}"


@contextmanager
def _relayed_to_stderr() -> Iterator[int]:
    """Gives a pipe that is always read, so that a function which prints never waits."""
    (ours, theirs), loop = os.pipe(), asyncio.get_running_loop()
    os.set_blocking(ours, False)

    def relay() -> None:
        with suppress(BlockingIOError):
            STDERR.write_bytes(os.read(ours, 2**16))

    loop.add_reader(ours, relay)
    try:
        yield theirs
    finally:
        loop.remove_reader(ours)
        relay()
        os.close(ours)
        os.close(theirs)
