"""What a consumer group has committed, and who is in it."""

from collections.abc import Awaitable, Callable
from itertools import groupby
from typing import TypeVar

from aiokafka import TopicPartition
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.coordinator.protocol import ConsumerProtocolMemberMetadata
from aiokafka.errors import KafkaError, for_code
from aiokafka.protocol.commit import OffsetFetchRequest

from inferbus.kafka.errors import UnstableOffsetCommit
from inferbus.kafka.private import ask
from inferbus.kafka.stable_offsets import StableOffsetFetch
from inferbus.runtime.waits import retry

T = TypeVar("T")


async def committed_offsets(
    admin: AIOKafkaAdminClient, group: str, partitions: list[TopicPartition], *, stable: bool = False
) -> dict[TopicPartition, tuple[int, str]]:
    """Returns the offset and metadata of each of the partitions that has a commit.

    A `stable` answer is never behind a commit that was acknowledged. It fails while a transaction may yet change it.
    """

    # The admin client's own method reads "still loading" as "nothing committed".
    async def fetch() -> dict[TopicPartition, tuple[int, str]]:
        by_topic = groupby(sorted(partitions), lambda at: at.topic)
        topics = [(topic, [at.partition for at in some]) for topic, some in by_topic]
        request = (StableOffsetFetch if stable else OffsetFetchRequest)(group, topics)
        answer = (await ask(admin, request, await admin.find_coordinator(group))).to_object()
        rows = {
            TopicPartition(each["topic"], row["partition"]): row
            for each in answer["topics"]
            for row in each["partitions"]
        }
        for code in filter(None, (each["error_code"] for each in (answer, *rows.values()))):
            raise (UnstableOffsetCommit if code == UnstableOffsetCommit.errno else for_code(code))(group)
        return {at: (row["offset"], row["metadata"] or "") for at, row in rows.items() if row["offset"] >= 0}

    return await _with_patience(fetch) if partitions else {}


async def count_members(admin: AIOKafkaAdminClient, group: str) -> int:
    (response,) = await _with_patience(lambda: admin.describe_consumer_groups([group]))
    return sum(len(description["members"]) for description in response.to_object()["groups"])


async def subscriptions(admin: AIOKafkaAdminClient, group: str) -> set[str]:
    """Returns the topics that the group's members read now."""
    (response,) = await _with_patience(lambda: admin.describe_consumer_groups([group]))
    members = [member for description in response.to_object()["groups"] for member in description["members"]]
    known = filter(None, (member["member_metadata"] for member in members))  # none is, during a rebalance
    return {topic for each in known for topic in ConsumerProtocolMemberMetadata.decode(each).subscription}


async def _with_patience(question: Callable[[], Awaitable[T]]) -> T:
    """Tries again for a while, since a group's coordinator takes a moment to appear on a new cluster, or to move."""
    return await retry(question, 5, lambda error: isinstance(error, KafkaError) and error.retriable)
