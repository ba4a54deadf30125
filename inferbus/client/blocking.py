"""The client, for ordinary code. It drives an AsyncClient on a thread, so it works in notebooks too."""

import asyncio
import threading
from collections.abc import AsyncGenerator, Coroutine, Iterable, Iterator
from typing import Any, Self, TypeVar, Unpack

import uvloop

from inferbus.client.asynchronous import AsyncClient, ConfigSource, RequestState, StreamPart
from inferbus.errors import InferbusError
from inferbus.requester.records import RequestOptions
from inferbus.runtime.loop import close_loop
from inferbus_schemas.result import Result

T = TypeVar("T")


class Client:
    """Has the methods of AsyncClient. Threads may share one."""

    def __init__(self, bootstrap: str | None = None, *, config: ConfigSource = None) -> None:
        self._client = AsyncClient(bootstrap, config=config)
        self._loop = uvloop.new_event_loop()
        self._thread = threading.Thread(target=self._run_loop, name="inferbus", daemon=True)
        self._thread.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self._thread.is_alive():
            self._wait(self._client.close())
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()

    def send(self, name: str, payload: Any, **options: Unpack[RequestOptions]) -> str:
        """Returns the request's id once Kafka has it, without waiting for its result."""
        return self._wait(self._client.send(name, payload, **options))

    def infer(self, name: str, payload: Any, *, timeout: float = 60, **options: Unpack[RequestOptions]) -> Result:
        """Sends a request and waits for its outcome. An `error` or `dropped` outcome is returned, not raised."""
        return self._wait(self._client.infer(name, payload, timeout=timeout, **options))

    def stream(
        self, name: str, payload: Any, *, timeout: float = 300, **options: Unpack[RequestOptions]
    ) -> Iterator[StreamPart]:
        """Yields a language model's answer as it is made. Leaving early cancels the request.

        Raises StreamError if the request fails, or if its call breaks after the first token.
        """
        parts = self._client.stream(name, payload, timeout=timeout, **options)
        try:
            yield from self._iterate(parts)
        except GeneratorExit:
            if self._thread.is_alive() and threading.current_thread() is not self._thread:
                self._wait(_close(parts))  # now, since the client may be closed next
            raise

    def infer_many(
        self,
        name: str,
        payloads: Iterable[Any],
        *,
        window: int = 256,
        timeout: float = 60,
        **options: Unpack[RequestOptions],
    ) -> Iterator[Result]:
        """Yields one result for each payload, in their order, with up to `window` requests under way."""
        return self._iterate(self._client.infer_many(name, payloads, window=window, timeout=timeout, **options))

    def results(self, name: str, *, from_beginning: bool = True, follow: bool = True) -> Iterator[Result]:
        """Yields every result of a model. Without `follow`, it ends at the topic's present end."""
        return self._iterate(self._client.results(name, from_beginning=from_beginning, follow=follow))

    def state(self, name: str, request_id: str, *, since: float | None = None) -> RequestState:
        """Returns the newest outcome, or why there is none. An id of your own is sought `since` seconds back."""
        return self._wait(self._client.state(name, request_id, since=since))

    def cancel(self, name: str, *ids: str, batch_id: str | None = None) -> None:
        """Drops as `cancelled` the named requests, or those of a batch job, that have no outcome yet."""
        self._wait(self._client.cancel(name, *ids, batch_id=batch_id))

    def _run_loop(self) -> None:
        self._loop.run_forever()
        close_loop(self._loop)

    def _wait(self, coroutine: Coroutine[Any, Any, T]) -> T:
        if not self._thread.is_alive():
            coroutine.close()
            raise InferbusError("this Client is closed; make a new one")
        future = asyncio.run_coroutine_threadsafe(coroutine, self._loop)
        try:
            return future.result()
        finally:
            future.cancel()  # after Ctrl-C

    def _iterate(self, results: AsyncGenerator[T]) -> Iterator[T]:
        # The loop closes an abandoned generator by itself, once this one lets go of it.
        async def step() -> T | None:
            return await anext(results, None)

        while (result := self._wait(step())) is not None:
            yield result


async def _close(parts: AsyncGenerator[Any]) -> None:
    await parts.aclose()
