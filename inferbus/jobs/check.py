"""What `inferbus check` tries of files and batches."""

from inferbus.config import Config
from inferbus.errors import InferbusError
from inferbus.jobs.files import open_files
from inferbus.jobs.topics import group_of, topic_configs
from inferbus.kafka.connect import Admin
from inferbus.kafka.groups import count_members
from inferbus.kafka.topics import ensure_topics, topic_config


async def check_batches(config: Config, admin: Admin) -> str:
    """Returns what is in order, or raises what is not."""
    configs = topic_configs(config.kafka)
    await open_files(config).check()
    await ensure_topics(admin, config.kafka, configs, configs, dry_run=True, must_compact=True)
    for topic in configs:
        if (await topic_config(admin, topic)).get("cleanup.policy", "compact") != "compact":
            raise InferbusError(f"files and jobs would expire from {topic}; set its cleanup.policy=compact")
    if not (workers := await count_members(admin, group_of(config.kafka))):
        raise InferbusError("no worker is running, so a job would wait; start `inferbus batch-worker`")
    return f"workers: {workers}"
