"""Runs a coroutine on uvloop, and ends on time even if a library's task will not."""

import asyncio
from collections.abc import Coroutine
from typing import Any, TypeVar

import uvloop

T = TypeVar("T")


def run(main: Coroutine[Any, Any, T]) -> T:
    runner = asyncio.Runner(loop_factory=uvloop.new_event_loop)
    try:
        return runner.run(main)
    except ExceptionGroup as group:
        raise first_of(group) from None
    finally:
        close_loop(runner.get_loop())


def close_loop(loop: asyncio.AbstractEventLoop) -> None:
    """asyncio's own clean-up waits for every task, and with no broker some of aiokafka's never end."""
    loop.set_exception_handler(lambda loop, context: None)
    if tasks := asyncio.all_tasks(loop):
        for task in tasks:
            task.cancel()
        loop.run_until_complete(asyncio.wait(tasks, timeout=1))
    loop.close()


def first_of(error: Exception) -> Exception:
    """The error that brought a TaskGroup down."""
    return first_of(error.exceptions[0]) if isinstance(error, ExceptionGroup) else error
