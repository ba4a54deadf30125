"""Where a service starts in topics that its group has not read."""

import logging

from inferbus.config import Config, KafkaSettings, Topics
from inferbus.config.events import SourceSettings
from inferbus.config.steps import Step
from inferbus.control.checkpoints import last_commits
from inferbus.kafka.connect import Admin, open_admin
from inferbus.kafka.reader import open_reader
from inferbus.kafka.records import TopicPartition
from inferbus.kafka.topics import partitions_of

log = logging.getLogger(__name__)


async def starting_offsets(
    kafka: KafkaSettings, group: str, source: SourceSettings, topics: Topics | None
) -> dict[TopicPartition, int]:
    """It is settled before the group is joined, so a topic or a partition that appears later is read whole."""
    async with open_admin(kafka) as admin:
        if not await partitions_of(admin, source.topic):
            log.warning("the source %s does not exist, or this user may not see it; waiting for it", source.topic)
            return {}
        if source.start == "earliest":
            return {}
        async with open_reader(admin, kafka, source.topic) as reader:
            if await last_commits(admin, kafka, topics, group, reader.partitions):
                return {}
            log.info("the group %s has no commit in %s, so it starts at %s", group, source.topic, source.start)
            return await (reader.end_offsets() if source.start_ms is None else reader.offsets_at(source.start_ms))


async def offsets_reached(admin: Admin, config: Config, step: Step) -> dict[TopicPartition, int]:
    partitions = [TopicPartition(topic, n) for topic in step.inputs for n in await partitions_of(admin, topic)]
    commits = await last_commits(admin, config.kafka, config.topics(step.model), step.group, partitions)
    return {at: offset for at, (offset, _) in commits.items()}
