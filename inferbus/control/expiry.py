"""Notices a group that seems to have served its topic before, though there is no commit, nor a copy of one."""

from inferbus.config import Config
from inferbus.config.steps import Step
from inferbus.control.checkpoints import recall
from inferbus.kafka.connect import Admin
from inferbus.kafka.groups import committed_offsets
from inferbus.kafka.reader import open_reader
from inferbus.kafka.records import TopicPartition
from inferbus.kafka.topics import exists, partitions_of


async def why_served_again(admin: Admin, config: Config, step: Step) -> str | None:
    """Returns a warning, if the step is about to read its whole topic although there are results already."""
    results = config.topics(step.model).results
    partitions = [TopicPartition(step.reads, number) for number in await partitions_of(admin, step.reads)]
    if not partitions or await committed_offsets(admin, step.group, partitions) or not await exists(admin, results):
        return None
    async with open_reader(admin, config.kafka, results) as reader:
        if not any((await reader.end_offsets()).values()):
            return None
    if await recall(admin, config.kafka, config.topics(step.model), step.group, partitions):
        return None
    async with open_reader(admin, config.kafka, step.reads) as reader:
        count = sum((await reader.end_offsets()).values()) - sum((await reader.first_offsets()).values())
    if not count:
        return None
    return (
        f"the group {step.group} has no commit, nor a copy of one, though {results} has results. "
        f"All {count:,} records of {step.reads} will be served, even those that were served before. To skip them, "
        "stop the service and set the group's offsets with kafka-consumer-groups --reset-offsets"
    )
