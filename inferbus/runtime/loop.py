"""Runs a coroutine on uvloop, and ends on time even if a library's task will not."""

import asyncio
import gc
import signal
from collections.abc import Coroutine
from typing import Any, TypeVar

import uvloop

T = TypeVar("T")

CLEAN_UP_TIMEOUT = 10.0
FULL_COLLECTION_INTERVAL = 30.0


def run(main: Coroutine[Any, Any, T]) -> T:
    """Runs `main` on the main thread.

    An interrupt cancels it, and is raised once it has cleaned up. A second interrupt ends it.
    """
    loop = uvloop.new_event_loop()
    task, interrupted = loop.create_task(main), False

    def interrupt(*_: object) -> None:
        nonlocal interrupted
        if interrupted:
            raise KeyboardInterrupt
        interrupted = True
        loop.call_soon_threadsafe(task.cancel)
        # A library may swallow the cancellation, as `asyncio.wait_for` can in Python 3.11.
        loop.call_soon_threadsafe(loop.call_later, CLEAN_UP_TIMEOUT, loop.stop)

    taken = [each for each in (signal.SIGINT, signal.SIGTERM) if signal.getsignal(each) is signal.default_int_handler]
    try:
        for each in taken:
            signal.signal(each, interrupt)
        return loop.run_until_complete(task)
    except (asyncio.CancelledError, RuntimeError):  # the second, if the loop was stopped
        if interrupted:
            raise KeyboardInterrupt from None
        raise
    except ExceptionGroup as group:
        raise first_of(group) from None
    finally:
        close_loop(loop)
        for each in taken:
            signal.signal(each, signal.default_int_handler)


def stop_on_signal() -> asyncio.Event:
    stop = asyncio.Event()
    for signal_number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(signal_number, stop.set)
    return stop


def collect_garbage_rarely() -> None:
    """Makes garbage collection rare, for a service that has started.

    Thousands of live records would set one off every few fetches.
    """
    gc.freeze()
    gc.set_threshold(20_000)
    _collect_fully()


def _collect_fully() -> None:
    """Python counts objects and not bytes, so it could keep a closed client and its records for days."""
    gc.collect()
    asyncio.get_running_loop().call_later(FULL_COLLECTION_INTERVAL, _collect_fully)


def close_loop(loop: asyncio.AbstractEventLoop) -> None:
    """Closes the loop without waiting long for its tasks.

    asyncio's own clean-up waits for every task, and with no broker some of aiokafka's never end.
    """
    loop.set_exception_handler(lambda loop, context: None)
    if tasks := asyncio.all_tasks(loop):
        for task in tasks:
            task.cancel()
        loop.run_until_complete(asyncio.wait(tasks, timeout=1))
    loop.close()


def first_of(error: Exception) -> Exception:
    """Returns the error that brought a TaskGroup down."""
    return first_of(error.exceptions[0]) if isinstance(error, ExceptionGroup) else error
