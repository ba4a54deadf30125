"""The one way to make a request: send it, follow its outcome, and look it up later."""

import asyncio
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractContextManager, AsyncExitStack, asynccontextmanager, nullcontext

from inferbus.config import Config
from inferbus.config.topics import in_queue
from inferbus.config.values import is_name, nearest
from inferbus.control.topic import with_layout
from inferbus.errors import InferbusError, TooLarge
from inferbus.kafka.connect import Admin, open_admin, open_producer
from inferbus.kafka.reader import open_reader
from inferbus.kafka.records import Message
from inferbus.kafka.topics import ensure_topics, exists
from inferbus.kafka.writer import Writer
from inferbus.payload.store import open_store
from inferbus.requester.chunks import ChunkReaders
from inferbus.requester.sender import Sender, Unsent
from inferbus.requester.stored import store_if_large
from inferbus.requester.waiters import Waiters


class Requester:
    def __init__(self, config: Config, admin: Admin, sender: Sender, stack: AsyncExitStack, service: str) -> None:
        self.admin = admin
        self.sender = sender
        self.store = open_store(config.payloads)
        self._config = config
        self._tracing = _tracing_of(config, service)
        self._setting_up = asyncio.Lock()
        self._topics: dict[str, str] = {}  # those that are known to exist, each with its name
        self._queues: set[tuple[str, str]] = set()  # the same for queues
        self._following: dict[str, tuple[Waiters, asyncio.Task[None]]] = {}
        stack.push_async_callback(self._stop_following)
        self.chunks = ChunkReaders(admin, config.kafka)
        stack.push_async_callback(self.chunks.close)

    async def prepare(self, name: str, queue: str | None, *topics: str) -> None:
        """Refuses a queue that the name does not have, and creates the topics that are missing."""
        if (queue is None or (name, queue) in self._queues) and self._topics.keys() >= set(topics):
            return
        async with self._setting_up:
            if queue is not None and (name, queue) not in self._queues:
                await check_queue(self.admin, self._config, name, queue)
                self._queues.add((name, queue))
            if missing := set(topics) - self._topics.keys():
                await ensure_topics(self.admin, self._config.kafka, missing)
                self._topics |= dict.fromkeys(missing, name)

    async def send(self, request: Message, patience: float | None = None) -> None:
        """Returns once the broker has the request. A large body goes to the payload store first.

        Raises TimeoutError if Kafka takes longer than `patience`.
        """
        if self.store:
            request = await store_if_large(self.store, request, self._topics.get(request.topic))
        with self._tracing(request):
            await self.sender.send(request, patience)

    async def send_all(self, requests: list[Message]) -> Unsent:
        """Sends many requests at less cost, with no traces. Returns those that Kafka or the store refused, and why."""
        if not self.store:
            return await self.sender.send_all(requests)
        sendable, unsent = [], Unsent()
        for request in requests:
            try:
                sendable.append(await store_if_large(self.store, request, self._topics.get(request.topic)))
            except TooLarge as error:
                unsent.append((request, error))
        return unsent + await self.sender.send_all(sendable)

    async def follow(self, topic: str) -> Waiters:
        """Returns the waiters that hear every result on the topic from now on."""
        if topic not in self._following:
            async with self._setting_up:
                if topic not in self._following:
                    await self._start_following(topic)
        return self._following[topic][0]

    async def _start_following(self, topic: str) -> None:
        async with AsyncExitStack() as opening:
            reader = await opening.enter_async_context(open_reader(self.admin, self._config.kafka, topic))
            results = await reader.stream(from_beginning=False, follow=True)
            waiters, opened = Waiters(), opening.pop_all()

        async def follow() -> None:
            async with opened:
                try:
                    await waiters.follow(results)
                finally:
                    del self._following[topic]  # at once, since closing the reader takes a while

        self._following[topic] = waiters, asyncio.create_task(follow())

    async def _stop_following(self) -> None:
        if tasks := [task for _, task in self._following.values()]:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks, timeout=2)


@asynccontextmanager
async def open_requester(config: Config, service: str, *, fail_fast: bool = False) -> AsyncIterator[Requester]:
    """`service` names it in traces. With `fail_fast`, a send gives up on a topic in seconds, not `request_timeout`."""
    async with AsyncExitStack() as stack:
        admin = await stack.enter_async_context(open_admin(config.kafka))
        sender = Sender(Writer(await stack.enter_async_context(open_producer(config.kafka, fail_fast=fail_fast))))
        stack.callback(sender.close)
        yield Requester(config, admin, sender, stack, service)


async def check_queue(admin: Admin, config: Config, name: str, queue: str) -> None:
    """Raises unless the config or the name's service has the queue. If neither can say, its topic must be there."""
    config = await with_layout(admin, config, name)
    topics = config.topics(name)
    if queue in topics.queues:
        return
    if config.knows(name) or not (is_name(queue) and await exists(admin, in_queue(topics.requests, queue))):
        hint = nearest(queue, topics.queues) if topics.queues[1:] else "add it under `queues`, and start its service"
        raise InferbusError(f"{name} has no queue {queue!r}; {hint}")


def _tracing_of(config: Config, service: str) -> Callable[[Message], AbstractContextManager[object]]:
    """A program that uses OpenTelemetry gets its traces carried on without asking."""
    if not (config.tracing.enabled or "opentelemetry.trace" in sys.modules):
        return nullcontext
    from inferbus.telemetry import tracing

    if config.tracing.enabled:
        tracing.start_exporting(config.tracing, service)
    return tracing.sending
