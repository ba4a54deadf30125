"""Runs engines as a service, from connecting to a clean stop."""

import asyncio
import logging
import signal
from collections.abc import AsyncIterator, Callable, Coroutine, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from time import monotonic
from typing import TYPE_CHECKING, Any

from inferbus.config import Config, Topics
from inferbus.config.step import EndpointSettings
from inferbus.config.steps import CHECKPOINTS_CONFIG, Step
from inferbus.control.checkpoints import MAY_REPEAT, CommitSaver, CopyingTransactor, ExactCopies, recall
from inferbus.control.expiry import why_served_again
from inferbus.control.sweep import CancelSweeper
from inferbus.engine import ports
from inferbus.errors import InferbusError
from inferbus.kafka.connect import at_start, open_admin, open_consumer, open_producer
from inferbus.kafka.errors import KafkaError
from inferbus.kafka.logs import Logs
from inferbus.kafka.member import GroupMember
from inferbus.kafka.records import TopicPartition
from inferbus.kafka.security.options import security_options
from inferbus.kafka.topics import OwnTopics
from inferbus.kafka.transactor import Transactor
from inferbus.kafka.writer import Writer
from inferbus.protocols.base import ModelProtocol
from inferbus.runtime.loop import collect_garbage_rarely
from inferbus.runtime.supervisor import say_started
from inferbus.service.control import Control
from inferbus.service.optional import OptionalTopics
from inferbus.service.wiring import Assembly, Connections, Parts

if TYPE_CHECKING:
    from inferbus.service.host import Tenant

log = logging.getLogger(__name__)

EXPIRY_CHECK_TIMEOUT = 10.0
CONTROL_PATIENCE, CONTROL_LOG_INTERVAL = 5.0, 60.0


class Service:
    """Collects engines and background tasks, and runs them until it is told to stop."""

    optional: OptionalTopics  # once there is an engine

    def __init__(self, config: Config, stack: AsyncExitStack, tasks: asyncio.TaskGroup, topics: Topics | None) -> None:
        """With the name's `topics`, it keeps a copy of its commits there."""
        self._topics = topics
        self._savers: list[CommitSaver] = []
        self._config = config
        self._stack = stack
        self.enter = stack.enter_async_context  # for whatever else must be closed at the end
        self.on_close = stack.push_async_callback
        self._tasks = tasks
        self._assemblies: list[Assembly] = []
        self._control: Control | None = None

    @property
    def main(self) -> Assembly:
        return self._assemblies[0]

    async def connect(
        self,
        group: str,
        own_topics: Mapping[str, Mapping[str, str]],
        *,
        in_order: bool = False,
        has_queues: bool = False,
        memory: int = 0,
        is_exact: bool = False,
    ) -> Connections:
        """Opens what one engine needs of Kafka, and keeps its topics in being."""
        kafka = self._config.kafka
        admin = await self.enter(open_admin(kafka))
        # With queues, some topics are idle while others are busy, and neither may wait long for the other.
        consumer = await self.enter(open_consumer(kafka, group, wait_ms=20 if has_queues else 100))
        if has_queues:
            consumer.prefetch_promptly()
        producer = await self.enter(open_producer(kafka, fail_fast=True))
        own = OwnTopics(admin, kafka, own_topics)
        await at_start(kafka, own.create)
        self.add_task(own.keep())
        if not self._assemblies:
            self.optional = OptionalTopics(admin, kafka, own)
        transactor: Callable[..., Transactor] = Transactor
        topics = self._topics
        if topics and is_exact and await self.optional.offer(topics.checkpoints, CHECKPOINTS_CONFIG, MAY_REPEAT):
            transactor = partial(CopyingTransactor, ExactCopies(admin, topics.checkpoints))
        return Connections(
            GroupMember(consumer, admin, kafka, group, memory),
            Writer(producer, in_order=in_order, own=own),
            # One TLS context and one token serve the producers of all partitions.
            partial(transactor, kafka, group, in_order=in_order, own=own, security=security_options(kafka)),
            Logs(admin, kafka, own),
            partial(recall, admin, kafka, topics, group) if topics else None,
        )

    async def add_engine(self, parts: Parts) -> Connections:
        """The first engine speaks for the service's readiness."""
        in_order, has_queues = parts.settings.ordering != "none", len(set(parts.inputs.values())) > 1
        connections = await self.connect(
            parts.group,
            parts.own_topics,
            in_order=in_order,
            has_queues=has_queues,
            memory=parts.settings.max_pending_bytes,
            is_exact=parts.settings.delivery == "exactly-once",
        )
        self._assemblies.append(assembly := Assembly(self._config, parts, connections))
        await at_start(self._config.kafka, assembly.prepare)
        if self._topics:
            admin, topic = self.optional.admin, self._topics.control
            self._savers.append(CommitSaver(admin, topic, parts.group, connections.writer, assembly.commits))
        return connections

    def add_control(self, step: Step, writer: ports.Writer) -> None:
        """Has the engines obey their control topic, and report there."""
        control = self._control = Control(self._config.topics(step.model), self._assemblies, writer)
        self.add_task(self.optional.listen(control))
        self.add_task(control.report())
        for saver in self._savers:
            self.add_task(saver.run(control.known_state))
        sweeper = CancelSweeper(self.optional.admin, self._config, step.model, writer)
        self.add_task(sweeper.run(lambda: control.state, lambda: self.main.owns(TopicPartition(step.reads, 0))))

    async def warn_if_offsets_expired(self, step: Step) -> None:
        with suppress(KafkaError, InferbusError, TimeoutError):  # the engine will meet the same trouble, and name it
            async with asyncio.timeout(EXPIRY_CHECK_TIMEOUT):
                if warning := await why_served_again(self.optional.admin, self._config, step):
                    log.warning("%s", warning)

    async def add_protocol(self, protocol: ModelProtocol) -> None:
        self.on_close(protocol.close)
        await protocol.start()
        self.add_task(protocol.run())

    def add_task(self, work: Coroutine[Any, Any, None]) -> None:
        """The task is cancelled once the engines have stopped. If it fails, the service ends."""
        self._stack.callback(self._tasks.create_task(work).cancel)

    async def serve(self, settings: EndpointSettings, tenant: "Tenant | None" = None) -> None:
        """Returns after SIGTERM or SIGINT, once every engine has drained. A tenant shares its process."""
        stop = tenant.stop if tenant else stop_on_signal()
        if tenant:
            tenant.started(self._assemblies)
        else:
            await self._take_process(settings)
        if control := self._control:
            await self._wait_for(control, stop)
        async with asyncio.TaskGroup() as tasks:
            for assembly in self._assemblies:
                tasks.create_task(assembly.run(stop))
        if control:
            await asyncio.gather(*(saver.save(control.known_state()) for saver in self._savers))
        log.info("stopped")

    async def _wait_for(self, control: Control, stop: asyncio.Event) -> None:
        """Returns once it is known whether the name is paused, or that this user has no right to know."""
        log_at = monotonic() + CONTROL_PATIENCE
        while control.is_awaited and not stop.is_set():
            words = f"waiting to read {control.topic}, which may hold a pause: {control.why_unread}"
            self.main.why_not_started = words
            if monotonic() >= log_at:
                log.warning("%s", words)
                log_at = monotonic() + CONTROL_LOG_INTERVAL
            await asyncio.sleep(0.01)
        self.main.why_not_started = None

    async def _take_process(self, settings: EndpointSettings) -> None:
        if settings.http_port is not None:
            from inferbus.service.endpoints import OwnAnswers, serve_endpoints  # aiohttp's server is slow to import

            await self.enter(serve_endpoints(OwnAnswers(*self._assemblies), settings.http_host, settings.http_port))
        say_started()
        collect_garbage_rarely()


@asynccontextmanager
async def open_service(config: Config, topics: Topics | None = None) -> AsyncIterator[Service]:
    async with asyncio.TaskGroup() as tasks, AsyncExitStack() as stack:
        yield Service(config, stack, tasks, topics)


def stop_on_signal() -> asyncio.Event:
    stop = asyncio.Event()
    for signal_number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(signal_number, stop.set)
    return stop
