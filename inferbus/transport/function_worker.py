"""A process that runs the operator's function, one call at a time: `python -m inferbus.transport.function_worker FD`.

It talks to its service over a socket, in frames of four bytes of length and then MessagePack. It is first sent a
`Setup`, and then each `Batch`. It gives an `Answer` to each.
"""

import asyncio
import inspect
import mmap
import os
import socket
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from msgspec import Struct, msgpack

from inferbus.errors import ConfigError, InferbusError, InvalidRequest
from inferbus.payload import jsontext, media
from inferbus.runtime.plugins import load_plugin
from inferbus.transport.function_columns import Reader, reader_for
from inferbus.transport.function_outputs import Misuse, bodies_of

HEADER_BYTES = 4


class Setup(Struct):
    import_path: str
    options: dict[str, Any]
    max_memory: int | None = None


class Batch(Struct, array_like=True):
    content_type: str
    bodies: list[bytes]


class Answer(Struct, array_like=True):
    outputs: list[bytes] = []
    binary: list[int] = []  # the places of those that are not JSON
    error: str = ""
    trace: str = ""  # for the log alone
    blames_request: bool = False
    retires: str = ""  # why this is the worker's last answer
    is_void: bool = False  # earlier calls may be to blame, so a new worker must make this one again


def frame(message: Struct) -> bytes:
    body = msgpack.encode(message)
    return len(body).to_bytes(HEADER_BYTES) + body


# Made beforehand, since there may be no memory to make them with.
_OUT_OF_MEMORY = frame(Answer(error="the function ran out of memory on its first call", retires="ran out of memory"))
_USED_UP = frame(Answer(retires="ran out of memory; if it leaks, set max_worker_memory", is_void=True))


def serve(connection: socket.socket) -> None:
    incoming, loop = connection.makefile("rb"), asyncio.new_event_loop()
    asyncio.set_event_loop(loop)
    # A process that the function forks would keep the socket open, and so hide this one's death.
    os.register_at_fork(after_in_child=partial(_disown, connection.fileno()))

    def receive() -> bytes:
        return incoming.read(int.from_bytes(incoming.read(HEADER_BYTES)))

    async def load(setup: Setup) -> Callable[[list[Any]], Any]:
        return _load(setup)

    setup = msgpack.decode(receive(), type=Setup)
    try:
        target = load_plugin(setup.import_path)
        # An async class may open sessions as it is made, which needs the loop to be running.
        is_async = inspect.isclass(target) and inspect.iscoroutinefunction(target.__call__)
        function = loop.run_until_complete(load(setup)) if is_async else _load(setup)
        if held := _excess(setup.max_memory):
            raise ConfigError(f"{setup.import_path} {held} as soon as it has loaded; raise that setting")
    except BaseException as error:
        connection.sendall(frame(_failure(error, f"loading {setup.import_path}")))
        return
    connection.sendall(frame(Answer()))
    decode, is_new = msgpack.Decoder(Batch).decode, True
    read_columns = reader_for(function)
    while message := receive():
        batch = decode(message)
        try:
            returned = function(_values(batch, read_columns))
            if type(returned) is not list and inspect.isawaitable(returned):
                returned = loop.run_until_complete(returned)
            answer = Answer(*bodies_of(returned, len(batch.bodies)))
        except MemoryError:
            connection.sendall(_OUT_OF_MEMORY if is_new else _USED_UP)
            return
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            answer = _failure(error, "the function")
        answer.retires, is_new = _excess(setup.max_memory), False
        connection.sendall(frame(answer))
        if answer.retires:
            return


def _excess(limit: int | None) -> str:
    """Returns words for the memory that this process holds, if that is over the limit."""
    if not limit:
        return ""
    held = int(Path("/proc/self/statm").read_bytes().split()[1]) * mmap.PAGESIZE
    return f"holds {held / 2**20:,.0f} MiB, which is over max_worker_memory" if held > limit else ""


def _disown(descriptor: int) -> None:
    os.dup2(os.open(os.devnull, os.O_RDWR), descriptor, inheritable=False)


def _load(setup: Setup) -> Callable[[list[Any]], Any]:
    target = load_plugin(setup.import_path)
    if not callable(target):
        raise ConfigError(f"{setup.import_path} must be a function or a class, not {type(target).__name__}")
    options = {} if inspect.isclass(target) else setup.options
    function = target(**setup.options) if inspect.isclass(target) else target
    if not callable(function):
        raise ConfigError(f"the class {setup.import_path} needs a method `__call__(self, values)`")
    try:
        with suppress(ValueError):  # it is built in, and has no signature
            inspect.signature(function).bind([], **options)
    except TypeError as error:
        raise ConfigError(f"{setup.import_path} must take a list of values, and any `options` ({error})") from None
    return partial(function, **options)


def _values(batch: Batch, read_columns: Reader | None) -> Any:
    match media.kind_of(batch.content_type):
        case "json" if read_columns:
            return read_columns(batch.bodies)
        case "json":
            return list(jsontext.loads(b"[%b]" % b",".join(batch.bodies)))
        case "text":
            return [media.as_text(body, batch.content_type) for body in batch.bodies]
    return list(batch.bodies)


def _failure(error: BaseException, subject: str) -> Answer:
    is_ours = isinstance(error, Misuse | InferbusError)
    said = str(error) if is_ours else f"{subject} raised {type(error).__name__}: {error}".removesuffix(": ")
    if isinstance(error, AttributeError | TypeError) and "'list'" in said:
        said += "; it is given a list of values, not one"
    if "attribute" in said and ("'__main__'" in said or f"'{__spec__.name}'" in said):
        said += "; a pickle names a class of the script that saved it, so move that class to a module and save it again"
    said, trace = (text.encode(errors="replace").decode() for text in (said, traceback.format_exc()))
    return Answer(
        [], [], said or "the function refused it", "" if is_ours else trace, isinstance(error, InvalidRequest)
    )


if __name__ == "__main__":
    own_end = socket.socket(fileno=int(sys.argv.pop()))
    own_end.set_inheritable(False)
    with suppress(ConnectionError):  # its service has gone
        serve(own_end)
