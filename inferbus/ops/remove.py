"""Deletes all that a name has left in Kafka and in the payload store."""

from contextlib import suppress
from dataclasses import dataclass

from inferbus.config import Config, Topics
from inferbus.control.belongings import Belongings
from inferbus.control.checkpoints import last_commits
from inferbus.control.topic import read_control, with_layout
from inferbus.errors import InferbusError
from inferbus.kafka.changes import delete_groups, delete_topics
from inferbus.kafka.connect import Admin, open_admin
from inferbus.kafka.errors import MAY_NOT_USE_TOPIC
from inferbus.kafka.groups import count_members
from inferbus.kafka.reader import open_reader
from inferbus.ops.jobs import describe_jobs
from inferbus.ops.names import names_among
from inferbus.payload.store import open_store
from inferbus.telemetry.causes import counted


@dataclass(frozen=True)
class Removal:
    """What would be deleted, and the topics of the name that would stay."""

    topics: list[str]
    groups: list[str]
    payloads: int
    kept: list[str]

    @property
    def is_empty(self) -> bool:
        return not (self.topics or self.groups or self.payloads)


async def plan_removal(config: Config, name: str, *, discards_waiting: bool) -> Removal:
    """Raises while the name is served, or while requests or a job of the Batches API wait for it."""
    if jobs := await describe_jobs(config, [name]):  # a job cannot end without the name's topics
        raise InferbusError(
            f"{name} has an unfinished job; let it end, or cancel it on the console's Jobs page or with the "
            f"Batches API. {' '.join(jobs)}"
        )
    async with open_admin(config.kafka) as admin:
        existing = set(await admin.list_topics())
        others = names_among(config, existing, "control") - {name}
        for each in others:  # any of them may share a topic with it
            config = await with_layout(admin, config, each)
        layout = (await read_control(admin, config, name)).layout
        config = config.knowing(name, layout)
        own, belongings = config.topics(name), Belongings(config, name, existing, others)
        kinds, used = belongings.topics(), belongings.used_by_others()
        all_groups = [group for group, *_ in await admin.list_consumer_groups()]
        groups = belongings.groups(all_groups)
        for group in {own.group, *groups, *([layout.group] if layout else [])}:
            if await count_members(admin, group):
                raise InferbusError(f"{name} is being served, in the group {group}; stop its services first")
        for topic in (topic for topic, kind in kinds.items() if _is_read(topic, kind) and not discards_waiting):
            if count := await _count_waiting(admin, config, own, topic, groups):
                raise InferbusError(
                    f"{topic} has {counted(count, 'request')} with no outcome yet; run the services of {name} until "
                    "they have none, or give --discard-waiting"
                )
    topics = [topic for topic in kinds if topic not in used]
    store, related = open_store(config.payloads), {*kinds, *own.all, own.source, *own.emits}
    payloads = len(await store.stored_for(name)) if store else 0
    return Removal(topics, groups, payloads, sorted(existing.intersection(related).difference(topics)))


async def remove_name(config: Config, name: str, removal: Removal) -> None:
    """Deletes all that belongs to a name. The control topic goes last, since a second try needs it to find the rest."""
    if store := open_store(config.payloads):
        await store.delete([*await store.stored_for(name)])
    control = config.topics(name).control
    async with open_admin(config.kafka) as admin:
        await delete_groups(admin, removal.groups)  # which Kafka refuses if a service has started meanwhile
        await delete_topics(admin, [topic for topic in removal.topics if topic != control])
        await delete_topics(admin, [topic for topic in removal.topics if topic == control])


def _is_read(topic: str, kind: str) -> bool:
    return kind in ("requests", "stage") or (kind == "hook" and not topic.endswith(".dead-letter"))


async def _count_waiting(admin: Admin, config: Config, own: Topics, topic: str, groups: list[str]) -> int:
    """Counts the requests that still wait.

    Only one of the name's groups serves a topic, and its shadows do not count.
    """
    later = [own.of_stage(stage)[1] for stage in own.later_stages or ()]
    hooks = [own.of_hook(hook)[1] for hook in own.hook_names]
    serving = {own.group, *later, *hooks, *(each for each in groups if not each.startswith(own.shadow_group("")))}
    async with open_reader(admin, config.kafka, topic) as reader:
        starts, ends = await reader.first_offsets(), await reader.end_offsets()
        for group in serving if starts != ends else ():
            for at, (offset, _) in (await last_commits(admin, config.kafka, own, group, reader.partitions)).items():
                starts[at] = max(starts[at], offset)
        waiting = {at: range(start, ends[at]) for at, start in starts.items()}
        with suppress(MAY_NOT_USE_TOPIC):  # what is left may be only the markers of transactions
            waiting = {at: waiting[at] for at in await reader.timestamps(waiting)}
    return sum(map(len, waiting.values()))
