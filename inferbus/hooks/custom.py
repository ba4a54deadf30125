"""A hook that the operator wrote: a function, plain or async, that takes an Event."""

import asyncio
import inspect
import logging
import threading
from concurrent.futures import Future

import msgspec

from inferbus.config import Config
from inferbus.engine.request import Batch, Call
from inferbus.errors import ConfigError
from inferbus.hooks.handler import DONE
from inferbus.payload import jsontext, media
from inferbus.protocols.base import Readiness
from inferbus.runtime.plugins import load_plugin
from inferbus.transport.credentials import Credentials
from inferbus.transport.faults import Cause, Fault
from inferbus_schemas.hooks import Event

log = logging.getLogger(__name__)


class CustomHook:
    def __init__(self, config: Config, model: str, name: str) -> None:
        import_path = config.owner(model).hooks.custom[name]
        function = load_plugin(import_path)
        if not callable(function):
            raise ConfigError(f"the hook {import_path} must be a function that takes one argument, the event")
        self._name = name
        self._function = function
        self._free_threads = asyncio.Semaphore(config.owner(model).hooks.concurrency)

    def host_of(self, event: bytes) -> str:
        return self._name

    def holds_secrets(self, event: bytes) -> bool:
        return False

    async def call(self, batch: Batch) -> list[media.Body]:
        try:
            called = await self._in_thread(msgspec.convert(jsontext.loads(batch[0].query.body), Event))
            if inspect.isawaitable(called):
                await called
        except (Exception, SystemExit) as error:
            log.debug("a hook raised", exc_info=True)
            raise Fault(Cause.FAILED, Credentials("", {}, None).scrub(f"it raised {error!r}")) from None
        return DONE

    async def readiness(self) -> Readiness:
        """A call that has timed out still holds its thread. With none free, events wait in Kafka."""
        return Readiness(not self._free_threads.locked(), "every thread of a hook is busy")

    def has_begun(self, call: Call) -> bool:
        return True

    async def close(self) -> None:
        """Its threads end with the process."""

    async def _in_thread(self, event: Event) -> object:
        """Runs the hook in a daemon thread, since a pool's would keep the process from ending while a hook hangs."""
        loop = asyncio.get_running_loop()
        answer: Future[object] = Future()
        answer.set_running_or_notify_cancel()

        def work() -> None:
            try:
                answer.set_result(self._function(event))
            except (Exception, SystemExit) as error:
                answer.set_exception(error if isinstance(error, Exception) else RuntimeError("it called exit"))

        await self._free_threads.acquire()
        answer.add_done_callback(lambda _: loop.call_soon_threadsafe(self._free_threads.release))
        threading.Thread(target=work, daemon=True).start()
        return await asyncio.wrap_future(answer)
