"""What `status` says of the Batches API's unfinished jobs."""

from collections.abc import Sequence
from contextlib import suppress
from time import time

from inferbus.config import Config
from inferbus.jobs.catalog import Catalog, JobState
from inferbus.jobs.topics import topic_configs
from inferbus.kafka.connect import open_admin
from inferbus.kafka.errors import MAY_NOT_USE_TOPIC
from inferbus.kafka.reader import open_reader
from inferbus.ops.diagnosis import as_age
from inferbus.telemetry.causes import one_line


async def describe_jobs(config: Config, names: Sequence[str]) -> list[str]:
    """Returns a sentence for each job of those names, or of any. A user who may not see the jobs gets none."""
    topics, catalog = topic_configs(config.kafka), Catalog()
    async with open_admin(config.kafka) as admin:
        if not topics.keys() <= set(await admin.list_topics()):
            return []
        with suppress(MAY_NOT_USE_TOPIC):
            async with open_reader(admin, config.kafka, *topics) as reader:
                async for records in reader.onward(await reader.end_offsets()):
                    catalog.apply(records)
    jobs = catalog.jobs(only_unfinished=True)
    return [_in_words(job, time()) for job in jobs if not names or job.progress.name in names]


def _in_words(job: JobState, now: float) -> str:
    progress = job.progress
    words = f"The job {job.order.id} is {job.status.replace('_', ' ')}"
    if progress.total:
        words += f" for {progress.name}, with {progress.completed + progress.failed:,} of {progress.total:,} lines done"
    if left := job.seconds_left(now):
        words += f" and {as_age(left)} left"
    if job.is_unattended(now):
        return f"{words}. No worker attends to it; start `inferbus batch-worker`."
    return f"{words}. It waits: {one_line(progress.problem)}" if progress.problem else f"{words}."
