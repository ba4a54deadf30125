"""Answers that are worth keeping for a while."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable
from contextlib import suppress
from time import monotonic
from typing import Generic, TypeVar

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")

KEPT_FOR = 10.0
MAX_KEYS = 1000


class RefreshingCache(Generic[K, V]):
    """One caller at a time asks. While it renews an answer, or if that fails, the old one serves."""

    def __init__(self, ask: Callable[[K], Awaitable[V]]) -> None:
        self._ask = ask
        self._answers: dict[K, tuple[V, float]] = {}  # with the time to ask again
        self._asking = asyncio.Lock()
        self.forget = self._answers.clear

    async def get(self, key: K) -> V:
        if key not in self._answers:
            async with self._asking:
                if key not in self._answers:
                    return await self.renew(key)
        answer, renew_at = self._answers[key]
        if monotonic() >= renew_at:
            self._answers[key] = answer, monotonic() + KEPT_FOR
            with suppress(Exception):
                return await self.renew(key)
        return answer

    async def renew(self, key: K) -> V:
        answer = await self._ask(key)
        if len(self._answers) >= MAX_KEYS:
            self.forget()
        self._answers[key] = answer, monotonic() + KEPT_FOR
        return answer
