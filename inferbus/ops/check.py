"""Tries what a config names, and says what to fix."""

import asyncio
from collections.abc import Awaitable, Iterator
from contextlib import aclosing, suppress
from functools import partial
from importlib.metadata import entry_points
from typing import NamedTuple

from inferbus.backends.model import Model
from inferbus.config import Config, StepSettings
from inferbus.config.stage import branches_of
from inferbus.config.step import ServerSettings
from inferbus.config.steps import Step, all_steps
from inferbus.control.expiry import why_served_again
from inferbus.errors import InferbusError
from inferbus.jobs.check import check_batches
from inferbus.kafka.connect import Admin, open_admin
from inferbus.kafka.errors import FORBIDDEN, MAY_NOT_USE_TOPIC, KafkaError, explain
from inferbus.kafka.groups import committed_offsets, count_members
from inferbus.kafka.records import TopicPartition
from inferbus.kafka.topics import ensure_topics, partitions_of, topic_config
from inferbus.ops.fleets import read_fleets
from inferbus.ops.history import Histories
from inferbus.ops.status import examine
from inferbus.payload import redact
from inferbus.payload.store import open_store
from inferbus.protocols import make_protocol, model_of
from inferbus.protocols.fleet.protocol import Fleet
from inferbus.registry.schemas import subjects_of
from inferbus.runtime.loop import first_of
from inferbus.runtime.waits import tries
from inferbus.transport.faults import Fault
from inferbus_schemas.result import label_of

RECENT = 60.0
LOAD_PATIENCE = 60.0


class Finding(NamedTuple):
    ok: bool
    subject: str
    message: str


class Caution(Finding):
    """It is ok, but worth knowing."""


def check_config(config: Config) -> list[Finding]:
    """Checks what only a service can judge, such as a pipeline's expressions."""
    findings = []
    for entry in entry_points(group="inferbus.checks"):
        try:
            entry.load()(config)
        except InferbusError as error:
            findings.append(Finding(False, "config", str(error)))
    counts = Finding(True, "config", f"models: {len(config.models)}, pipelines: {len(config.pipelines)}")
    return findings or [counts, *(caution for step in all_steps(config) for caution in _copies_of_main(step))]


def _copies_of_main(step: Step) -> Iterator[Caution]:
    for main in (step.settings, *branches_of(step.settings)):
        for name, variant in main.variants.items():
            keys = *ServerSettings.model_fields, "answerer", "prompt"
            if all(getattr(variant, key) == getattr(main, key) for key in keys) and not (
                variant.input or variant.output
            ):
                yield Caution(
                    True, step.label, f"the variant {name} calls the same model as main; set its url or model"
                )


async def check_surroundings(config: Config) -> list[Finding]:
    others = [attempt for step in all_steps(config) for attempt in _try_models(config, step)]
    others += [_found("schema registry", _try_registry(config))] if config.schema_registry.url else []
    others += [_found("payload store", _try_store(config))] if config.payloads.store else []
    kafka, rest = await asyncio.gather(_check_kafka(config), asyncio.gather(*others))
    return kafka + rest


async def _found(subject: str, attempt: Awaitable[str | Finding]) -> Finding:
    try:
        return found if isinstance(found := await attempt, Finding) else Finding(True, subject, found)
    except InferbusError as error:
        return Finding(False, subject, str(error))
    except KafkaError as error:
        return Finding(False, subject, explain(error))


async def _check_kafka(config: Config) -> list[Finding]:
    kafka = config.kafka
    try:
        async with open_admin(kafka) as admin:
            topics = [await _found(step.label, _try_topics(config, admin, step)) for step in all_steps(config)]
            if "gateway" in config.model_fields_set and (config.payloads.store or config.batches.folder):
                topics.append(await _found("batches", _try_batches(config, admin)))
            topics += await _check_traffic(config, admin)
    except InferbusError as error:
        return [Finding(False, "Kafka", str(error))]
    return [Finding(True, "Kafka", f"{kafka.servers} answers, over {kafka.protocol}"), *topics]


async def _try_batches(config: Config, admin: Admin) -> str | Finding:
    """Returns at worst a note, since a gateway serves all else without batches."""
    try:
        return await check_batches(config, admin)
    except (InferbusError, KafkaError) as error:
        return Caution(True, "batches", explain(error) if isinstance(error, KafkaError) else str(error))


async def _check_traffic(config: Config, admin: Admin) -> list[Finding]:
    """Returns the reasons that `status` would give. A user with only a service's rights learns less."""
    findings: list[Finding] = []
    existing = set(await admin.list_topics())
    for name in (*config.models, *config.pipelines):
        with suppress(MAY_NOT_USE_TOPIC, *FORBIDDEN):
            _, reasons = await examine(admin, config, name, RECENT, existing, Histories(RECENT, RECENT))
            findings += [
                Finding(False, name, words) if needs_fix else Caution(True, name, words)
                for words, needs_fix, _ in reasons
            ]
        control = config.topics(name).control
        if control in existing and (await topic_config(admin, control)).get("cleanup.policy", "compact") != "compact":
            findings.append(
                Finding(False, name, f"a pause would expire from {control}; set its cleanup.policy=compact")
            )
        findings += await _check_table(config, admin, name, existing)
    for step in all_steps(config):
        with suppress(MAY_NOT_USE_TOPIC, *FORBIDDEN):
            if step.reads in existing and (warning := await why_served_again(admin, config, step)):
                findings.append(Caution(True, step.label, warning))
    return findings


async def _check_table(config: Config, admin: Admin, name: str, existing: set[str]) -> list[Finding]:
    async def policy_of(topic: str) -> str:
        return (await topic_config(admin, topic)).get("cleanup.policy", "") if topic in existing else ""

    source = config.owner(name).source
    if not source or not (source.table if source.table is not None else "compact" in await policy_of(source.topic)):
        return []
    return [
        Caution(True, name, f"{source.topic} is a table, but {topic} loses rows by age; set its cleanup.policy=compact")
        for topic in sorted(config.owner(name).emitted_tables)
        if await policy_of(topic) == "delete"
    ]


async def _try_topics(config: Config, admin: Admin, step: Step) -> str:
    await ensure_topics(admin, config.kafka, list(step.own_topics), step.topic_configs, dry_run=True)
    topic = step.source.topic if step.source else step.reads
    partitions = [TopicPartition(topic, number) for number in await partitions_of(admin, topic)]
    if step.source and not partitions:
        raise InferbusError(f"the source {topic} does not exist, or this user may not see it; check the name")
    if step.processes > (len(partitions) or config.kafka.partitions):
        raise InferbusError(f"{topic} has fewer partitions than the {step.processes} processes; add partitions")
    if not partitions:
        return f"{topic} will be created when it starts"
    await committed_offsets(admin, step.group, partitions)  # only to try the right to the group
    if (members := await count_members(admin, step.group)) > len(partitions):
        raise InferbusError(f"{topic} has fewer partitions than its {members} replicas; add partitions")
    sample = f"; `check {step.model} --sample 5` tries its events" if step.source else ""
    return f"{topic} has partitions: {len(partitions)}, replicas reading it: {members}{sample}"


def _try_models(config: Config, step: Step) -> Iterator[Awaitable[Finding]]:
    for name, settings in step.models.items():
        subject = label_of(step.label, None if name == step.stage else name.removeprefix(f"{step.stage}/"))
        attempt = _try_function if settings.has_workers else partial(_try_model, config)
        yield _found(subject, attempt(subject, model_of(name), settings))


async def _try_model(config: Config, subject: str, name: str, settings: StepSettings) -> str | Caution:
    protocol, url = make_protocol(name, settings), redact.urls(settings.server)
    try:
        if isinstance(protocol, Fleet):
            async with open_admin(config.kafka) as admin:
                protocol.hear(await read_fleets(admin, config.kafka), config.reloader.allow_addresses)
            await protocol.look_up()
        async with asyncio.timeout(protocol.probe_timeout):
            ready, detail = await protocol.readiness()
            remark = "" if ready is False else (await protocol.describe(protocol.target)).remark
        if settings.probe_file and ready is not False:
            ready, detail = await Model(protocol).probe()
    except (Fault, TimeoutError) as error:
        raise InferbusError(f"{str(error) or f'{url} does not answer'}; start the server, or correct `url`") from None
    finally:
        await protocol.close()
    detail = protocol.credentials.scrub(detail)
    if ready is False and settings.fleet:
        raise InferbusError(detail)
    if ready is False or (ready is None and settings.protocol != "http"):
        raise InferbusError(
            f"{detail}; check that {url} has loaded it, and `protocol`, `model`, `health` and the credentials"
        )
    if remark:
        return Caution(True, subject, f"the server at {url} is ready, but {protocol.credentials.scrub(remark)}")
    return (
        f"the model at {url} is ready"
        if ready
        else f"a server is at {url}; its path was not tried, and only `health` can say if it is ready"
    )


async def _try_function(subject: str, name: str, settings: StepSettings) -> str | Caution:
    protocol = make_protocol(name, settings.model_copy(update={"workers": 1}))
    running, what = asyncio.create_task(protocol.run()), settings.mlflow or f"the function {settings.function}"
    try:
        async for _ in tries(LOAD_PATIENCE):
            if running.done():
                running.result()
            if (await protocol.readiness()).ready:
                ready, detail = await Model(protocol).probe() if settings.probe_file else (True, "")
                if ready is False:
                    raise InferbusError(detail)
                return f"{what} loads"
    except ExceptionGroup as group:
        raise first_of(group) from None
    finally:
        running.cancel()
        await asyncio.wait([running])
    return Caution(True, subject, protocol.remark or f"{what} is still loading after {LOAD_PATIENCE:g}s")


async def _try_registry(config: Config) -> str:
    from inferbus.registry.client import Registry  # httpx is slow to import

    emits = [emit for owner in (config.models | config.pipelines).values() for emit in owner.emit]
    async with aclosing(Registry(config.schema_registry)) as registry:
        await registry.check()
        for subject in filter(None, (subject for emit in emits for subject in subjects_of(emit))):
            await (registry.check_fit(subject) if subject.file else registry.latest(subject))
    return f"{registry.name} answers"


async def _try_store(config: Config) -> str:
    store = open_store(config.payloads)
    assert store
    await store.get(await store.put(b"written by inferbus check"))
    return f"{store.url} can be written and read"
