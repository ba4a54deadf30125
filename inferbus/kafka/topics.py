"""Creates the topics that are missing, and leaves the others alone."""

import asyncio
from collections.abc import Iterable, Mapping

from aiokafka.admin import AIOKafkaAdminClient, NewTopic
from aiokafka.errors import NoError, TopicAlreadyExistsError, for_code

from inferbus.config import KafkaSettings
from inferbus.errors import InferbusError


async def ensure_topics(
    admin: AIOKafkaAdminClient,
    kafka: KafkaSettings,
    names: Iterable[str],
    configs: Mapping[str, str] = {},
    *,
    dry_run: bool = False,
) -> None:
    # Asking for all topics: asking for one by name would let the broker auto-create it.
    missing = set(names) - set(await admin.list_topics())
    if not missing:
        return
    replicas = kafka.replication_factor or -1
    assignments: dict[int, list[int]] | None = {} if replicas == -1 else None
    response = await admin.create_topics(
        [NewTopic(name, kafka.partitions, replicas, assignments, dict(configs)) for name in sorted(missing)],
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
        if missing <= set(await admin.list_topics()):
            return
        await asyncio.sleep(0.05)


async def partitions_of(admin: AIOKafkaAdminClient, topic: str) -> list[int]:
    """No partitions means that the topic does not exist."""
    for _ in range(10):
        for description in await admin.describe_topics():
            if description["topic"] == topic and description["partitions"]:
                return sorted(partition["partition"] for partition in description["partitions"])
        if len((await admin.describe_cluster())["brokers"]) == 1:
            break
        await asyncio.sleep(0.1)  # this broker may not yet have heard of a new topic
    return []
