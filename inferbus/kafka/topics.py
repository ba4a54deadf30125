"""Creates the topics that are missing, and leaves the others alone."""

import asyncio
import logging
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import NamedTuple

from aiokafka import TopicPartition
from aiokafka.admin import AIOKafkaAdminClient, NewTopic
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType
from aiokafka.errors import (
    InvalidConfigurationError,
    KafkaError,
    NoError,
    PolicyViolationError,
    TopicAlreadyExistsError,
    TopicAuthorizationFailedError,
    for_code,
)
from aiokafka.protocol.metadata import MetadataRequest

from inferbus.config import KafkaSettings
from inferbus.errors import InferbusError
from inferbus.kafka.private import ask
from inferbus.runtime.waits import to_next_tick, tries

log = logging.getLogger(__name__)

CHECK_INTERVAL = 5.0
_ESSENTIAL = "partitions", "cleanup.policy"


async def ensure_topics(
    admin: AIOKafkaAdminClient,
    kafka: KafkaSettings,
    names: Iterable[str],
    configs: Mapping[str, Mapping[str, str]] = {},
    *,
    dry_run: bool = False,
    must_compact: bool = False,
) -> None:
    """Creates the topics that are missing.

    A topic whose config the broker refuses is created with less of it, and at last with the broker's defaults.
    """
    wanted = sorted(set(names))
    missing = set(wanted) - (await _describe(admin, wanted)).partitions.keys()
    if not missing:
        return
    whole = {name: dict(configs.get(name, {})) for name in sorted(missing)}
    refused = await _create(admin, kafka, whole, dry_run)
    for name, first_reason in refused.items():
        for kept in [_ESSENTIAL] if must_compact else [_ESSENTIAL, ("partitions",)]:
            config = {key: value for key, value in whole[name].items() if key in kept}
            if not await _create(admin, kafka, {name: config}, dry_run):
                break
        else:
            raise _not_created(name, first_reason)
        if not dry_run:
            left_out = ", ".join(f"{key}={value}" for key, value in whole[name].items() if key not in kept)
            log.warning("the topic %s is created without %s, which Kafka refuses (%s)", name, left_out, first_reason)
    async for _ in tries(5, pause=0.05):
        if dry_run or missing <= (await _describe(admin, wanted)).partitions.keys():
            return


async def _create(
    admin: AIOKafkaAdminClient, kafka: KafkaSettings, configs: Mapping[str, Mapping[str, str]], dry_run: bool
) -> dict[str, str]:
    """Returns the topics whose config is refused, each with the broker's reason. Any other failure is raised."""
    replicas, topics, refused = kafka.replication_factor or -1, [], {}
    for name, given in configs.items():
        config = dict(given)
        partitions = int(config.pop("partitions", kafka.partitions))
        topics.append(NewTopic(name, partitions, replicas, {} if replicas == -1 else None, config))
    for name, code, *message in (await admin.create_topics(topics, validate_only=dry_run)).topic_errors:
        reason = next(filter(None, message), for_code(code).__name__).rstrip(".")
        if for_code(code) in (PolicyViolationError, InvalidConfigurationError):
            refused[name] = reason
        elif for_code(code) not in (NoError, TopicAlreadyExistsError):
            raise _not_created(name, reason)
    return refused


def _not_created(name: str, reason: str) -> InferbusError:
    return InferbusError(
        f"the topic {name} does not exist, or this user may not see it, and it could not be created "
        f"({reason}); create it and grant the user its rights, or let inferbus create it"
    )


class OwnTopics:
    """A service's own topics. It creates them at start, and again if one vanishes."""

    def __init__(
        self, admin: AIOKafkaAdminClient, kafka: KafkaSettings, configs: Mapping[str, Mapping[str, str]]
    ) -> None:
        """`configs` has every topic, with the settings that it is created with."""
        self._admin = admin
        self._kafka = kafka
        self._configs = dict(configs)
        self._restoring = asyncio.Lock()
        self._complaints: set[str] = set()

    async def create(self) -> None:
        await ensure_topics(self._admin, self._kafka, self._configs, self._configs)

    async def add(self, topic: str, config: Mapping[str, str]) -> None:
        await ensure_topics(self._admin, self._kafka, [topic], {topic: config})
        self._configs[topic] = config

    def expects(self, topic: str) -> bool:
        """Whether the topic is ours, and nothing is known to keep it from being created."""
        return topic in self._configs and topic not in self._complaints

    async def keep(self) -> None:
        """Looks for vanished topics now and then, since no write would show the loss of one that is only read."""
        while self._configs:
            await asyncio.sleep(to_next_tick(CHECK_INTERVAL))
            await self.restore(*self._configs)

    async def restore(self, *topics: str) -> None:
        """Creates those of the topics that are ours and missing. A failure is left for the next time."""
        if not (ours := self._configs.keys() & topics):
            return
        with suppress(KafkaError, TimeoutError):
            async with asyncio.timeout(2 * CHECK_INTERVAL), self._restoring:
                for topic in sorted(ours - (await _describe(self._admin, list(ours))).partitions.keys()):
                    await self._create_again(topic)

    async def _create_again(self, topic: str) -> None:
        if await partitions_of(self._admin, topic):
            return
        try:
            await ensure_topics(self._admin, self._kafka, [topic], self._configs)
        except InferbusError as error:
            if topic not in self._complaints:
                log.warning("%s", error)
            self._complaints.add(topic)
        else:
            log.warning("the topic %s had vanished, with all that it held; it has been created again", topic)
            self._complaints.discard(topic)


async def partitions_of(admin: AIOKafkaAdminClient, topic: str) -> list[int]:
    """Returns a topic's partitions, or none if it does not exist."""
    async for _ in tries(1):  # a broker may not yet have heard of a new topic
        partitions, brokers, _ = await _describe(admin, [topic])
        if partitions or brokers == 1:
            break
    return partitions.get(topic, [])


async def exists(admin: AIOKafkaAdminClient, topic: str) -> bool:
    return topic in (await _describe(admin, [topic])).partitions


async def existing_partitions(admin: AIOKafkaAdminClient, topics: Iterable[str]) -> list[TopicPartition]:
    """Returns the partitions of those topics that exist. It raises if this user may not see whether one does."""
    if not (wanted := sorted(topics)):
        return []
    description = await _describe(admin, wanted)
    if description.hidden:
        raise TopicAuthorizationFailedError(description.hidden)
    return [TopicPartition(topic, number) for topic, numbers in description.partitions.items() for number in numbers]


async def topic_config(admin: AIOKafkaAdminClient, topic: str) -> dict[str, str]:
    """Returns a topic's config, which is empty if this user may not see it."""
    (response,) = await admin.describe_configs([ConfigResource(ConfigResourceType.TOPIC, topic)])
    return {name: value for *_, entries in response.resources for name, value, *_ in entries}


async def retention_of(admin: AIOKafkaAdminClient, topic: str) -> float | None:
    """Returns the seconds after which the topic deletes a record, or None if it never does by age, or will not say."""
    config = await topic_config(admin, topic)
    milliseconds = int(config.get("retention.ms", -1))
    return milliseconds / 1000 if milliseconds >= 0 and "delete" in config["cleanup.policy"] else None


class _Description(NamedTuple):
    partitions: dict[str, list[int]]  # of the topics that exist
    brokers: int
    hidden: set[str]  # the topics that this user may not see


async def _describe(admin: AIOKafkaAdminClient, topics: list[str]) -> _Description:
    """Describes just those topics.

    The admin client's own methods either fetch every topic of the cluster, or let the broker create these.
    """
    cluster = (await ask(admin, MetadataRequest(topics, allow_auto_topic_creation=False))).to_object()
    found = {each["topic"]: sorted(part["partition"] for part in each["partitions"]) for each in cluster["topics"]}
    hidden = {each["topic"] for each in cluster["topics"] if each["error_code"] == TopicAuthorizationFailedError.errno}
    return _Description(
        {topic: numbers for topic, numbers in found.items() if numbers}, len(cluster["brokers"]), hidden
    )
