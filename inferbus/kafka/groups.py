"""What a consumer group has committed, and who is in it."""

from collections.abc import Awaitable, Callable
from itertools import groupby
from typing import TypeVar

from aiokafka import TopicPartition
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.coordinator.protocol import ConsumerProtocolMemberMetadata
from aiokafka.errors import KafkaError, for_code
from aiokafka.protocol.commit import OffsetFetchRequest

from inferbus.kafka.private import ask
from inferbus.runtime.waits import insist

T = TypeVar("T")


async def committed_offsets(
    admin: AIOKafkaAdminClient, group: str, partitions: list[TopicPartition]
) -> dict[TopicPartition, tuple[int, str]]:
    """The offset and metadata of each of the partitions that has a commit."""

    # The admin client's own method reads "still loading" as "nothing committed".
    async def fetch() -> dict[TopicPartition, tuple[int, str]]:
        by_topic = groupby(sorted(partitions), lambda at: at.topic)
        request = OffsetFetchRequest(group, [(topic, [at.partition for at in some]) for topic, some in by_topic])
        response = await ask(admin, request, await admin.find_coordinator(group))
        rows = [(TopicPartition(topic, number), *rest) for topic, some in response.topics for number, *rest in some]
        if code := response.error_code or next((code for *_, code in rows if code), 0):
            raise for_code(code)(group)
        return {at: (offset, metadata or "") for at, offset, metadata, _ in rows if offset >= 0}

    return await _with_patience(fetch) if partitions else {}


async def count_members(admin: AIOKafkaAdminClient, group: str) -> int:
    (response,) = await _with_patience(lambda: admin.describe_consumer_groups([group]))
    return sum(len(description["members"]) for description in response.to_object()["groups"])


async def subscriptions(admin: AIOKafkaAdminClient, group: str) -> set[str]:
    """The topics that the group's members read now."""
    (response,) = await _with_patience(lambda: admin.describe_consumer_groups([group]))
    members = [member for description in response.to_object()["groups"] for member in description["members"]]
    known = filter(None, (member["member_metadata"] for member in members))  # none is, during a rebalance
    return {topic for each in known for topic in ConsumerProtocolMemberMetadata.decode(each).subscription}


async def _with_patience(question: Callable[[], Awaitable[T]]) -> T:
    """A group's coordinator takes a moment to appear on a new cluster, or to move."""
    return await insist(question, 5, lambda error: isinstance(error, KafkaError) and error.retriable)
