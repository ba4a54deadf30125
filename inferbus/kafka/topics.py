"""Creates the topics that are missing, and leaves the others alone."""

import asyncio
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from aiokafka.admin import AIOKafkaAdminClient, NewTopic
from aiokafka.errors import NoError, TopicAlreadyExistsError, for_code
from aiokafka.protocol.metadata import MetadataRequest

from inferbus.config import KafkaSettings
from inferbus.errors import InferbusError


async def ensure_topics(
    admin: AIOKafkaAdminClient,
    kafka: KafkaSettings,
    names: Iterable[str],
    configs: Mapping[str, Mapping[str, str]] = {},
    *,
    dry_run: bool = False,
) -> None:
    wanted = sorted(set(names))
    missing = set(wanted) - (await _describe(admin, wanted)).partitions.keys()
    if not missing:
        return
    replicas = kafka.replication_factor or -1
    assignments: dict[int, list[int]] | None = {} if replicas == -1 else None
    response = await admin.create_topics(
        [
            NewTopic(name, kafka.partitions, replicas, assignments, dict(configs.get(name, {})))
            for name in sorted(missing)
        ],
        validate_only=dry_run,
    )
    for name, code, *message in response.topic_errors:
        if for_code(code) not in (NoError, TopicAlreadyExistsError):
            reason = next(filter(None, message), for_code(code).__name__).rstrip(".")
            raise InferbusError(
                f"the topic {name} does not exist, or this user may not see it, and it could not be created "
                f"({reason}); create it and grant the user its rights, or let inferbus create it"
            )
    for _ in range(0 if dry_run else 100):
        if missing <= (await _describe(admin, wanted)).partitions.keys():
            return
        await asyncio.sleep(0.05)


async def partitions_of(admin: AIOKafkaAdminClient, topic: str) -> list[int]:
    """No partitions means that the topic does not exist."""
    for _ in range(10):
        partitions, brokers = await _describe(admin, [topic])
        if partitions or brokers == 1:
            break
        await asyncio.sleep(0.1)  # this broker may not yet have heard of a new topic
    return partitions.get(topic, [])


class _Description(NamedTuple):
    partitions: dict[str, list[int]]  # of the topics that exist
    brokers: int


async def _describe(admin: AIOKafkaAdminClient, topics: list[str]) -> _Description:
    """The admin client's own methods either fetch every topic of the cluster, or let the broker create these."""
    cluster = (await admin._send_request(MetadataRequest(topics, allow_auto_topic_creation=False))).to_object()
    found = {each["topic"]: sorted(part["partition"] for part in each["partitions"]) for each in cluster["topics"]}
    return _Description({topic: numbers for topic, numbers in found.items() if numbers}, len(cluster["brokers"]))
