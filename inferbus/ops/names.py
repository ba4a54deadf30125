"""Which names there are on a cluster, and whether anything serves one."""

from collections.abc import Iterable
from difflib import get_close_matches

from inferbus.config import Config
from inferbus.control.state import ControlState
from inferbus.control.topic import read_control
from inferbus.kafka.connect import Admin
from inferbus.kafka.errors import KafkaError
from inferbus.kafka.groups import committed_offsets, count_members
from inferbus.kafka.records import TopicPartition
from inferbus.kafka.topics import exists


def names_among(config: Config, topics: Iterable[str], *kinds: str) -> set[str]:
    """Returns the names that have a topic `PREFIX.NAME.KIND`, for any of the kinds."""
    prefix = f"{config.kafka.prefix}."
    parts = (topic.removeprefix(prefix).rpartition(".") for topic in topics if topic.startswith(prefix))
    return {name for name, _, kind in parts if name and kind in kinds and ".hook." not in name}


async def why_unserved(admin: Admin, config: Config, name: str) -> str | None:
    """Returns a warning, if what is sent to the name's request topic may never be read."""
    topics, layout = config.topics(name), (await read_control(admin, config, name)).layout
    if layout and layout.requests != topics.requests:
        return f"{name} reads the topic {layout.requests}, not {topics.requests}; give its service's --config"
    # Only a service creates a dead-letter topic. A client may have the right to see the group and no more.
    if layout or await exists(admin, topics.dead_letter) or await _has_served(admin, config, name):
        return None
    configured = {*config.models, *config.pipelines}
    topics_there = await admin.list_topics()
    sure = names_among(config, topics_there, "dead-letter") | configured
    others = (sure | names_among(config, topics_there, "control")) - {name}
    similar = [] if name in configured else get_close_matches(name, others)
    close = [each for each in similar if each in sure or (await read_control(admin, config, each)).layout]
    hint = f"did you mean `{close[0]}`?" if close else "check the name, or start its forwarder or its stages"
    return f"nothing has ever served {name}; {hint}"


async def why_unheard(admin: Admin, config: Config, name: str, control: ControlState) -> str | None:
    """Returns a warning, if nothing may obey a command."""
    if control.layout:
        return None
    topic = config.topics(name).control
    unheard = f"no service has reported on {topic}, so one may be too old to obey, or lack the rights"
    return await why_unserved(admin, config, name) or unheard


async def _has_served(admin: Admin, config: Config, name: str) -> bool:
    topics = config.topics(name)
    partitions = [TopicPartition(topics.requests, 0)]
    try:
        return bool(
            await count_members(admin, topics.group) or await committed_offsets(admin, topics.group, partitions)
        )
    except KafkaError:
        return True  # no warning is better than a wrong one
