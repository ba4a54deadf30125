"""The transactional producer of one input partition."""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack

from aiokafka import AIOKafkaProducer, TopicPartition

from inferbus.kafka.writer import Writer

OpenProducer = Callable[[str], AbstractAsyncContextManager[AIOKafkaProducer]]  # given a transactional id


class Transactor:
    """Every owner of the partition uses the same transactional id, so opening one fences all before it."""

    writer: Writer

    def __init__(self, open_producer: OpenProducer, group: str, partition: TopicPartition, *, in_order: bool) -> None:
        self._in_order = in_order
        self._open_producer = open_producer
        self._group = group
        self._partition = partition
        self._stack = AsyncExitStack()
        self._producer: AIOKafkaProducer = None

    @property
    def is_open(self) -> bool:
        return self._producer is not None

    async def open(self) -> None:
        """Once this returns, every earlier transaction of the partition has been committed or aborted."""
        transactional_id = f"{self._group}.{self._partition.topic}.{self._partition.partition}"
        self._producer = await self._stack.enter_async_context(self._open_producer(transactional_id))
        self.writer = Writer(self._producer, in_order=self._in_order)

    async def begin(self) -> None:
        await self._producer.begin_transaction()

    async def commit(self, checkpoint: tuple[int, str]) -> None:
        await self._producer.send_offsets_to_transaction({self._partition: checkpoint}, self._group)
        await self._producer.commit_transaction()

    async def close(self) -> None:
        """A transaction that is under way is left for the next `open` to abort."""
        self._producer = None
        await self._stack.aclose()
