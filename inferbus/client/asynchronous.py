"""The client, for asyncio."""

import asyncio
import logging
import os
from collections import deque
from collections.abc import AsyncGenerator, Iterable
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass
from functools import cache
from math import inf
from typing import Any, Self, Unpack

from inferbus.client.arrays import array_request
from inferbus.config import Config, load_config
from inferbus.config.load import Override
from inferbus.control.topic import cancel, with_layout
from inferbus.errors import InferbusError, ResultTimeout, StreamError
from inferbus.kafka.connect import open_client
from inferbus.kafka.errors import KafkaError
from inferbus.kafka.groups import count_members
from inferbus.kafka.probe import Probe
from inferbus.kafka.reader import open_reader
from inferbus.kafka.records import Message
from inferbus.payload import jsontext
from inferbus.requester.events import events_of, text_in
from inferbus.requester.lookup import Status, look_up
from inferbus.requester.records import RequestOptions, as_spelled, new_id, parse_result, request_message
from inferbus.requester.requester import Requester, open_requester
from inferbus.requester.stored import stored_output
from inferbus_schemas.result import Result

log = logging.getLogger(__name__)

SET_UP_TIME = 3.0  # beyond its timeout, for a call that must first connect or create topics

ConfigSource = Config | str | os.PathLike[str] | None


@dataclass(frozen=True)
class RequestState:
    status: Status
    result: Result | None


@dataclass(frozen=True)
class StreamPart:
    """One event of a streamed answer. The last part has the result instead."""

    text: str  # what it adds to the answer
    event: dict[str, Any] | None = None  # as the model server sent it
    result: Result | None = None


class AsyncClient:
    """Sends requests to models and reads their results. It connects on first use.

    With no arguments it finds Kafka as the commands do: INFERBUS_BOOTSTRAP, then ./inferbus.yaml,
    then 127.0.0.1:9092.
    """

    def __init__(self, bootstrap: str | None = None, *, config: ConfigSource = None) -> None:
        if not isinstance(config, Config):
            config = load_config(
                config, [Override(("kafka", "bootstrap"), bootstrap, "bootstrap")] if bootstrap else []
            )
        elif bootstrap:
            config = config.model_copy(update={"kafka": config.kafka.model_copy(update={"bootstrap": bootstrap})})
        self.config = config
        self._topics = cache(config.topics)  # asked for with every request
        self._stack = AsyncExitStack()
        self._connecting = asyncio.Lock()
        self._requester: Requester | None = None

    async def __aenter__(self) -> Self:
        await self._connect()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._stack.aclose()
        self._requester = None

    async def send(self, name: str, payload: Any, **options: Unpack[RequestOptions]) -> str:
        """Returns the request's id once Kafka has it, without waiting for its result."""
        request_id, message = self._message(name, payload, options)
        requester = await self._connect()
        await requester.prepare(name, options.get("queue"), message.topic)
        await requester.send(message)
        return request_id

    async def infer(self, name: str, payload: Any, *, timeout: float = 60, **options: Unpack[RequestOptions]) -> Result:
        """Sends a request and waits for its outcome. An `error` or `dropped` outcome is returned, not raised."""
        self.config.dialect(name, among=("native",))
        request_id, message = self._message(name, payload, options)
        is_sent = False
        try:
            async with asyncio.timeout(timeout + SET_UP_TIME) as limit:
                requester, results = await self._connect(), options.get("reply_to") or self._topics(name).results
                await requester.prepare(name, options.get("queue"), message.topic, results)
                waiters = await requester.follow(results)
                limit.reschedule(min(limit.when() or inf, asyncio.get_running_loop().time() + timeout))
                with waiters.expect(request_id) as record:
                    await requester.send(message)
                    is_sent = True
                    return await self._resolved(parse_result(await record))
        except TimeoutError:
            unsent = f"Kafka at {self.config.kafka.servers} has not acknowledged it, so it may not have been sent"
            reason = await self._why_no_result(name) if is_sent else unsent
            raise ResultTimeout(
                f"request {request_id} has no result after {timeout:g}s: {reason}", request_id
            ) from None

    async def stream(
        self, name: str, payload: Any, *, timeout: float = 300, **options: Unpack[RequestOptions]
    ) -> AsyncGenerator[StreamPart]:
        """Yields a language model's answer as it is made. Leaving early cancels the request.

        Raises StreamError if the request fails, or if its call breaks after the first token.
        """
        request_id = options["id"] = options.get("id") or new_id()
        if isinstance(payload, dict):
            payload = {field: value for field, value in payload.items() if field != "stream"}
        streams = await (await self._connect()).chunks.streams_of(self._topics(name).chunks)
        with streams.expect(as_spelled(request_id)) as stream:
            options["stream"] = True
            outcome = asyncio.create_task(self._infer_or_raise(name, payload, timeout, options))
            try:
                async for events in stream.events(outcome):
                    for event in map(jsontext.loads, events):
                        yield StreamPart(text_in(event), event)
                result = await outcome
            except (GeneratorExit, asyncio.CancelledError):
                if outcome.cancel() or outcome.cancelled():
                    with suppress(InferbusError, KafkaError):  # as with no right to the control topic
                        await self.cancel(name, request_id)
                raise
            finally:
                outcome.cancel()
        if not stream.has_begun:
            for event in events_of(result.output):
                yield StreamPart(text_in(event), event)
        yield StreamPart(result.output if isinstance(result.output, str) and not stream.has_begun else "", None, result)

    async def _infer_or_raise(self, name: str, payload: Any, timeout: float, options: RequestOptions) -> Result:
        result = await self.infer(name, payload, timeout=timeout, **options)
        if result.error:
            raise StreamError(f"{result.error.code}: {result.error.message}", result.id)
        return result

    async def infer_many(
        self,
        name: str,
        payloads: Iterable[Any],
        *,
        window: int = 256,
        timeout: float = 60,
        **options: Unpack[RequestOptions],
    ) -> AsyncGenerator[Result]:
        """Yields one result for each payload, in their order, with up to `window` requests under way."""
        if options.get("id"):
            raise InferbusError("each request needs an id of its own; leave out `id`")
        running: deque[asyncio.Task[Result]] = deque()
        try:
            for payload in payloads:
                running.append(asyncio.create_task(self.infer(name, payload, timeout=timeout, **options)))
                if len(running) >= window:
                    yield await running.popleft()
            while running:
                yield await running.popleft()
        finally:
            for task in running:
                task.cancel()
            await asyncio.gather(*running, return_exceptions=True)

    async def results(self, name: str, *, from_beginning: bool = True, follow: bool = True) -> AsyncGenerator[Result]:
        """Yields every result of a model. Without `follow`, it ends at the topic's present end."""
        topic = self._topics(name).results
        requester = await self._connect()
        await requester.prepare(name, None, topic)
        async with open_reader(requester.admin, self.config.kafka, topic) as reader:
            async for records in await reader.stream(from_beginning=from_beginning, follow=follow):
                for record in records:
                    try:
                        result = parse_result(record)
                    except InferbusError as error:
                        log.warning("skipping a record: %s", error)
                    else:
                        yield await self._resolved(result)

    async def state(self, name: str, request_id: str, *, since: float | None = None) -> RequestState:
        """Returns the newest outcome, or why there is none. An id of your own is sought `since` seconds back."""
        self.config.dialect(name, among=("native",))
        admin = (await self._connect()).admin
        async with open_client(self.config.kafka) as client:
            config = await with_layout(admin, self.config, name)
            state = await look_up(admin, Probe(client), config, name, request_id, since)
        return RequestState(state.status, await self._resolved(parse_result(state.result)) if state.result else None)

    async def cancel(self, name: str, *ids: str, batch_id: str | None = None) -> None:
        """Drops as `cancelled` the named requests, or those of a batch job, that have no outcome yet."""
        await cancel((await self._connect()).admin, self.config, name, ids, batch_id)

    def _message(self, name: str, payload: Any, options: RequestOptions) -> tuple[str, Message]:
        if hasattr(payload, "__array__"):
            step = self.config.first_step(name)
            payload = array_request(payload.__array__(), options.get("protocol") or (step and step.protocol) or "v1")
        return request_message(self._topics(name).requests, payload, options)

    async def _resolved(self, result: Result) -> Result:
        if result.output_ref:
            result.output = jsontext.loads(await stored_output((await self._connect()).store, result))
        return result

    async def _connect(self) -> Requester:
        if self._requester:
            return self._requester
        async with self._connecting:
            if not self._requester:
                self._requester = await self._stack.enter_async_context(open_requester(self.config, "inferbus-client"))
            return self._requester

    async def _why_no_result(self, name: str) -> str:
        admin = (await self._connect()).admin
        try:
            async with asyncio.timeout(2):
                members = await count_members(admin, self._topics(name).group)
        except (KafkaError, TimeoutError):
            return "Kafka does not answer"
        if members:
            return f"the model is down or busy; see `inferbus status {name}` and the service's log"
        return f"nothing serves {name}; check the name, or start its service, as with `inferbus up`"
