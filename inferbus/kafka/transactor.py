"""The transactional producer of one input partition."""

from collections.abc import Sequence
from contextlib import AsyncExitStack
from typing import Any

from inferbus.config import KafkaSettings
from inferbus.kafka.connect import Producer, open_producer
from inferbus.kafka.errors import MAY_NOT_USE_TOPIC, KafkaError, cause_of
from inferbus.kafka.records import Checkpoint, Message, TopicPartition
from inferbus.kafka.topics import OwnTopics
from inferbus.kafka.writer import Unwritten, Writer


class Transactor:
    """Every owner of the partition uses the same transactional id, so opening one fences all before it."""

    _producer: Producer
    _writer: Writer

    def __init__(
        self,
        kafka: KafkaSettings,
        group: str,
        partition: TopicPartition,
        *,
        in_order: bool = False,
        own: OwnTopics | None = None,
        security: dict[str, Any] | None = None,
    ) -> None:
        self._kafka = kafka
        self._group = group
        self._partition = partition
        self._in_order = in_order
        self._own = own
        self._security = security
        self._stack = AsyncExitStack()

    async def open(self) -> None:
        """Starts a producer, which fences all earlier ones.

        Once this returns, every earlier transaction of the partition has been committed or aborted.
        """
        transactional_id = f"{self._group}.{self._partition.topic}.{self._partition.partition}"
        producer = open_producer(self._kafka, transactional_id, security=self._security, fail_fast=True)
        self._producer = await self._stack.enter_async_context(producer)
        self._writer = Writer(self._producer, in_order=self._in_order, own=self._own)

    async def begin(self) -> None:
        await self._producer.begin_transaction()

    async def write(self, messages: Sequence[Message]) -> Unwritten:
        return await self._writer.write(messages)

    async def commit(self, checkpoint: Checkpoint) -> None:
        await self.send_offset(checkpoint)
        await self._producer.commit_transaction()

    async def send_offset(self, checkpoint: Checkpoint) -> None:
        try:
            await self._producer.send_offsets_to_transaction({self._partition: checkpoint}, self._group)
        except KafkaError as error:
            # The refusal of a write names its topic, and that of an offset does not.
            if isinstance(cause := cause_of(error), MAY_NOT_USE_TOPIC) and not cause.args:
                raise MAY_NOT_USE_TOPIC(self._partition.topic) from error
            raise

    async def close(self) -> None:
        """A transaction that is under way is left for the next `open` to abort."""
        await self._stack.aclose()
