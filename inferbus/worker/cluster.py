"""All that a service asks of Kafka beside its engines' own traffic, and the lifetime of what it opens."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from typing import NamedTuple, Protocol

from inferbus.config.steps import Step
from inferbus.engine.ports import Task
from inferbus.kafka.records import Record, TopicPartition
from inferbus.worker.assembly import Assembly, Connections
from inferbus.worker.control import Control


class Lifetime:
    """Holds a service's connections and background tasks until it has stopped."""

    def __init__(self, stack: AsyncExitStack, tasks: asyncio.TaskGroup) -> None:
        self._stack = stack
        self._tasks = tasks
        self.enter = stack.enter_async_context
        self.on_close = stack.push_async_callback

    def add_task(self, work: Task) -> None:
        """The task is cancelled once the engines have stopped. If it fails, the service ends."""
        self._stack.callback(self._tasks.create_task(work).cancel)


class Needs(NamedTuple):
    """What an engine's connections must suit."""

    own_topics: Mapping[str, Mapping[str, str]] = {}  # with the settings that each is created with
    in_order: bool = False
    has_queues: bool = False
    is_exact: bool = False
    memory: int = 0


class Cluster(Protocol):
    async def connect(self, group: str, needs: Needs) -> Connections:
        """Opens what one engine needs, and keeps its topics in being. The others below need one such call first."""

    async def offer(self, topic: str, config: Mapping[str, str], otherwise: str) -> bool:
        """Creates a topic that the service can do without, and says whether it is there. If not, logs `otherwise`."""

    async def may_join(self, topic: str, group: str, otherwise: str) -> bool:
        """Says whether this user may join the group."""

    async def has(self, topic: str) -> bool: ...

    async def source_starts(self, step: Step) -> Mapping[TopicPartition, int]:
        """Returns where the step starts in a source that its group has never read. This one may come first."""

    async def offsets_reached(self, step: Step) -> Mapping[TopicPartition, int]:
        """Returns the step's commits."""

    async def follow(self, topic: str, since_ms: int | None = None) -> AsyncIterator[list[Record]]:
        """Returns the records that are written from then on, or from now."""

    async def lag_meter(self, topic: str, group: str) -> Callable[[], Awaitable[int]]:
        """Returns a function that counts the group's unfinished records in the topic."""

    async def listen(self, control: Control) -> None:
        """Reads the control topic for ever. The topic, or the right to it, may come later."""

    def upkeep(self, step: Step, control: Control, assemblies: Sequence[Assembly]) -> AbstractAsyncContextManager[None]:
        """While its block runs, it keeps copies of the engines' commits and deletes the cancels that are spent."""
