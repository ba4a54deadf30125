"""Watches over a step's Python functions, which only this replica has."""

import asyncio
from collections.abc import Callable, Mapping

from inferbus.engine.health import State
from inferbus.engine.ports import Backend
from inferbus.errors import InferbusError
from inferbus.protocols.base import ModelProtocol
from inferbus.protocols.function import Function

INTERVAL = 2.0


class Functions:
    def __init__(self, protocols: Mapping[str, ModelProtocol], model: Backend) -> None:
        self._functions = [each for each in protocols.values() if isinstance(each, Function)]
        self._model = model

    async def watch(self, on_loaded: Callable[[], None]) -> None:
        """Raises if the step cannot serve because one does not load again. That frees its partitions for others."""
        for function in self._functions:
            await function.loaded.wait()
        on_loaded()
        while self._functions:
            await asyncio.sleep(INTERVAL)
            for pool in [function.pool for function in self._functions]:
                if pool.is_stuck and self._model.health.state is State.DOWN:
                    raise InferbusError(f"the function does not load again, so this replica ends: {pool.problem}")
