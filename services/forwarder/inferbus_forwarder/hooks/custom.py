"""A hook that the operator wrote: a function, plain or async, that takes an Event."""

import asyncio
import inspect
import logging
from concurrent.futures import ThreadPoolExecutor

import msgspec

from inferbus import jsontext
from inferbus.config import Config
from inferbus.errors import ConfigError
from inferbus.plugins import load_plugin
from inferbus.transport.faults import Cause, Fault
from inferbus_forwarder.hooks.worker import Hook
from inferbus_schemas.hooks import Event

log = logging.getLogger(__name__)


class CustomHook(Hook):
    def __init__(self, config: Config, model: str, name: str) -> None:
        super().__init__(config, model, name)
        import_path = config.models[model].hooks.custom[name]
        function = load_plugin(import_path)
        if not callable(function):
            raise ConfigError(f"the hook {import_path} must be a function that takes one argument, the event")
        self._function = function
        # Threads of its own, so that a hook which hangs cannot use up those that look up addresses.
        self._threads = ThreadPoolExecutor(self.settings.concurrency, f"hook-{name}")

    async def run(self, value: bytes) -> None:
        try:
            event = msgspec.convert(jsontext.loads(value), Event)
            called = await asyncio.get_running_loop().run_in_executor(self._threads, self._function, event)
            if inspect.isawaitable(called):
                await called
        except (Exception, SystemExit) as error:
            log.debug("a hook raised", exc_info=True)
            raise Fault(Cause.FAILED, repr(error)) from None

    async def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
