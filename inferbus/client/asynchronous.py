"""The client, for asyncio."""

import asyncio
import logging
import os
import sys
from collections import defaultdict, deque
from collections.abc import AsyncGenerator, Callable, Iterable
from contextlib import AbstractContextManager, AsyncExitStack, nullcontext
from dataclasses import dataclass
from functools import cache
from math import inf
from typing import Any, Self, Unpack

from inferbus.client.lookup import State, look_up
from inferbus.client.names import check_queue
from inferbus.client.records import RequestOptions, parse_result, request_message
from inferbus.client.stored import store_if_large, stored_output
from inferbus.client.waiters import Waiters
from inferbus.config import Config, load_config
from inferbus.config.load import Override
from inferbus.control.topic import cancel
from inferbus.errors import InferbusError, ResultTimeout
from inferbus.kafka.connect import Admin, Producer, open_admin, open_producer
from inferbus.kafka.errors import KafkaError
from inferbus.kafka.groups import count_members
from inferbus.kafka.reader import open_reader
from inferbus.kafka.records import Message
from inferbus.kafka.topics import ensure_topics
from inferbus.kafka.writer import explain_unwritten
from inferbus.payload import jsontext
from inferbus.payload.store import open_store
from inferbus_schemas.result import Result

log = logging.getLogger(__name__)

SET_UP_TIME = 3.0  # beyond its timeout, for a call that must first connect or create topics

ConfigSource = Config | str | os.PathLike[str] | None


@dataclass(frozen=True)
class RequestState:
    status: State
    result: Result | None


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
        self._store = open_store(config.payloads)
        self._sending = tracing_of(config, "inferbus-client")
        self._stack = AsyncExitStack()
        self._setting_up = asyncio.Lock()
        self._connections: tuple[Admin, Producer] | None = None
        self._ensured: set[str] = set()
        self._queues: set[tuple[str, str]] = set()  # those that are known to exist, each with its name
        self._waiters: dict[str, Waiters] = {}
        self._listeners: defaultdict[str, AsyncExitStack] = defaultdict(AsyncExitStack)

    async def __aenter__(self) -> Self:
        await self._connect()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        for stack in (*self._listeners.values(), self._stack):
            await stack.aclose()
        self._connections = None
        self._waiters.clear()

    async def send(self, name: str, payload: Any, **options: Unpack[RequestOptions]) -> str:
        """Returns the request's id once Kafka has it, without waiting for its result."""
        request_id, message = self._message(name, payload, options)
        await self._check_queue(name, options.get("queue"))
        await self._write(message)
        return request_id

    async def infer(self, name: str, payload: Any, *, timeout: float = 60, **options: Unpack[RequestOptions]) -> Result:
        """Sends a request and waits for its outcome. An `error` or `dropped` outcome is returned, not raised."""
        self.config.dialect(name, among=("native",))
        request_id, message = self._message(name, payload, options)
        is_sent = False
        try:
            async with asyncio.timeout(timeout + SET_UP_TIME) as limit:
                await self._check_queue(name, options.get("queue"))
                waiters = await self._waiters_on(options.get("reply_to") or self._topics(name).results)
                await self._connect(message.topic)
                limit.reschedule(min(limit.when() or inf, asyncio.get_running_loop().time() + timeout))
                with waiters.expect(request_id) as record:
                    await self._write(message)
                    is_sent = True
                    return await self._resolved(parse_result(await record))
        except TimeoutError:
            unsent = f"Kafka at {self.config.kafka.servers} has not acknowledged it, so it may not have been sent"
            reason = await self._why_no_result(name) if is_sent else unsent
            raise ResultTimeout(
                f"request {request_id} has no result after {timeout:g}s: {reason}", request_id
            ) from None

    async def infer_many(
        self,
        name: str,
        payloads: Iterable[Any],
        *,
        window: int = 256,
        timeout: float = 60,
        **options: Unpack[RequestOptions],
    ) -> AsyncGenerator[Result]:
        """One result for each payload, in their order, with up to `window` requests under way."""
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
        """Every result of a model. Without `follow`, it ends at the topic's present end."""
        topic = self._topics(name).results
        admin, _ = await self._connect(topic)
        async with open_reader(admin, self.config.kafka, topic) as reader:
            async for records in await reader.stream(from_beginning=from_beginning, follow=follow):
                for record in records:
                    try:
                        result = parse_result(record)
                    except InferbusError as error:
                        log.warning("skipping a record: %s", error)
                    else:
                        yield await self._resolved(result)

    async def state(self, name: str, request_id: str, *, since: float = 86400) -> RequestState:
        """Whether a request is pending, started or done. An id of your own is sought `since` seconds back."""
        self.config.dialect(name, among=("native",))
        admin, _ = await self._connect(self._topics(name).results)
        state, record = await look_up(admin, self.config, name, request_id, since)
        return RequestState(
            state, await self._resolved(parse_result(record)) if record and state != "started" else None
        )

    async def cancel(self, name: str, *ids: str, batch_id: str | None = None) -> None:
        """Those of the requests, or of a batch job's, that have no outcome yet are dropped as `cancelled`."""
        admin, _ = await self._connect()
        await cancel(admin, self.config, name, ids, batch_id)

    async def _check_queue(self, name: str, queue: str | None) -> None:
        if queue is not None and (name, queue) not in self._queues:
            admin, _ = await self._connect()
            async with self._setting_up:
                if (name, queue) not in self._queues:
                    await check_queue(admin, self.config, name, queue)
                    self._queues.add((name, queue))

    def _message(self, name: str, payload: Any, options: RequestOptions) -> tuple[str, Message]:
        if step := self.config.first_step(name):
            options["protocol"] = options.get("protocol") or step.protocol
        return request_message(self._topics(name).requests, payload, options)

    async def _resolved(self, result: Result) -> Result:
        if result.output_ref:
            result.output = jsontext.loads(await stored_output(self._store, result))
        return result

    async def _write(self, message: Message) -> None:
        _, producer = await self._connect(message.topic)
        message = await store_if_large(self._store, message)
        try:
            with self._sending(message):
                await producer.send_and_wait(message.topic, message.value, message.key, headers=message.headers)
        except KafkaError as error:
            raise InferbusError(explain_unwritten(message, error)) from None

    async def _connect(self, topic: str | None = None) -> tuple[Admin, Producer]:
        if self._connections and topic in self._ensured:
            return self._connections
        kafka = self.config.kafka
        async with self._setting_up:
            if not self._connections:
                admin = await self._stack.enter_async_context(open_admin(kafka))
                self._connections = admin, await self._stack.enter_async_context(open_producer(kafka))
            if topic and topic not in self._ensured:
                await ensure_topics(self._connections[0], kafka, [topic])
                self._ensured.add(topic)
        return self._connections

    async def _waiters_on(self, topic: str) -> Waiters:
        """Starts to listen on the topic, unless a listener is already there and has not failed."""
        if (waiters := self._waiters.get(topic)) and not waiters.failure:
            return waiters
        admin, _ = await self._connect(topic)
        async with self._setting_up:
            if self._waiters.get(topic) is waiters:
                await (stack := self._listeners[topic]).aclose()
                reader = await stack.enter_async_context(open_reader(admin, self.config.kafka, topic))
                self._waiters[topic] = Waiters(await reader.stream(from_beginning=False, follow=True))
                stack.push_async_callback(self._waiters[topic].close)
        return self._waiters[topic]

    async def _why_no_result(self, name: str) -> str:
        admin, _ = await self._connect()
        try:
            async with asyncio.timeout(2):
                members = await count_members(admin, self._topics(name).group)
        except (KafkaError, TimeoutError):
            return "Kafka does not answer"
        if members:
            return f"the model is down or busy; see `inferbus status {name}` and the service's log"
        return f"nothing serves {name}; check the name, or start its service, as with `inferbus up`"


def tracing_of(config: Config, service: str) -> Callable[[Message], AbstractContextManager[object]]:
    """A program that uses OpenTelemetry gets its traces carried on without asking."""
    if not (config.tracing.enabled or "opentelemetry.trace" in sys.modules):
        return nullcontext
    from inferbus.telemetry import tracing

    if config.tracing.enabled:
        tracing.start_exporting(config.tracing, service)
    return tracing.sending
