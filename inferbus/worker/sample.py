"""Shows what records would become, for `check --sample` and `batch --dry-run`. It calls no model."""

from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from operator import itemgetter
from typing import Any

from inferbus.config import Config
from inferbus.config.steps import all_steps
from inferbus.engine.decide.offsets import PartitionOffsets
from inferbus.engine.request import Failure, Known
from inferbus.errors import InferbusError, InvalidRequest
from inferbus.kafka.connect import open_admin
from inferbus.kafka.reader import Reader, open_reader
from inferbus.kafka.records import Record, TopicPartition, position_of
from inferbus.kafka.topics import exists
from inferbus.payload import exact, media
from inferbus.payload.media import Body
from inferbus.protocols.base import Query, Target
from inferbus.registry.schemas import SchemaId, SchemaNeeded, Schemas
from inferbus.step import debezium
from inferbus.step.bodies import parsed
from inferbus.step.flow import Flow
from inferbus.step.formats.format import Inference
from inferbus.step.hints import absence
from inferbus.step.input import InputMapper
from inferbus.step.outline import Callee
from inferbus.worker.errands import Lookups, registry_lookups
from inferbus.worker.trial import Outcome, Trial, open_trial
from inferbus_schemas.result import label_of

MAX_SHOWN = 4000
FIX = "FIX"

_SKIPPED = {
    "tombstone": "it is a tombstone",
    "filtered": "source.when is false",
    "message": "it is a message, and changes no row",
}


class Preview:
    """Says what the models of a name's first step would be sent."""

    def __init__(self, callee: Callee, main: Trial, variants: Mapping[str, Trial]) -> None:
        self._callee = callee
        self._main = main
        self._variants = variants

    async def lines(self, record: Record) -> list[str]:
        """Returns the report on one event.

        A line that starts with FIX tells of a failure. A variant is shown only where it differs from `main`.
        """
        outcome = await self._main.serve(record)
        lines = list(self._of_main(outcome))
        usual = [each.given for inputs in outcome.sent.values() for each in inputs]
        has_failed = any(line.startswith(FIX) for line in lines)
        for name, trial in self._variants.items() if usual and not has_failed else ():
            own = await trial.serve(record)
            if failure := own.borne.get(name):
                lines.append(_failed(failure, f"variant {name}: "))
            for callee in self._callee.walk():
                if name in callee.variants:
                    for model in callee.variants[name].branches or [callee.variants[name]]:
                        label = label_of(model.name, name)
                        if any(each.given not in usual for each in own.sent.get(label, ())):
                            lines += _sent(model, label, own, is_named=True)
        return lines + [f"note    {each.getMessage()}" for each in outcome.warnings if each.name == debezium.__name__]

    def _of_main(self, outcome: Outcome) -> Iterator[str]:
        request, callee = outcome.request, self._callee
        if request and request.skipped_as:
            yield f"skipped, since {_SKIPPED[request.skipped_as]}"
        elif request and type(request.answer) is Failure:
            yield _failed(request.answer)
        elif request and request.skips_stage:
            yield "the first stage is skipped, since its `when` is false"
        else:
            for model in callee.branches or [callee]:
                yield from _sent(model, model.name, outcome, is_named=bool(callee.branches or callee.each))


@asynccontextmanager
async def open_preview(config: Config, name: str) -> AsyncIterator[Preview]:
    callee = Flow(name, config.owner(name)).callee(0)
    async with AsyncExitStack() as stack:
        main = await stack.enter_async_context(open_trial(config, name))
        names = [variant for each in callee.walk() for variant in each.variants]
        variants = {each: await stack.enter_async_context(open_trial(config, name, each)) for each in names}
        yield Preview(callee, main, variants)


async def show_sample(config: Config, name: str, count: int, show: Callable[[str], None]) -> bool:
    """Says whether every record could be read and mapped."""
    step, flow, schemas = next(all_steps(config, name)), Flow(name, config.owner(name)), Schemas()
    registry, mapper = registry_lookups(config, name, schemas), InputMapper(flow, step.source, schemas)
    topic, is_well, events = step.source.topic if step.source else step.reads, True, list[Known]()
    async with open_admin(config.kafka) as admin:
        if step.source and not await exists(admin, topic):
            raise InferbusError(f"the source {topic} does not exist, or this user may not see it; check the name")
        async with open_reader(admin, config.kafka, topic) as reader:
            records = await _newest(reader, count)
    async with open_preview(config, name) as preview:
        for record in records:
            lines = await _seen(record, mapper, registry, events, is_event=bool(step.source))
            fates = await preview.lines(record)
            show("\n  ".join([position_of(record), *lines, *fates]))
            is_well &= not any(fate.startswith(FIX) for fate in fates)
    for expression in flow.expressions if events else ():
        for path in sorted(expression.paths):
            if all(absent := [absence(event, path) for event in events]):
                words, is_likely_a_slip = max(filter(None, absent), key=itemgetter(1))
                show(f"{'FIX ' if is_likely_a_slip else 'note'} {expression.place}: in every one of these, {words}")
                is_well &= not is_likely_a_slip
    if not records:
        show(f"{topic} holds no record.")
    return is_well


async def _newest(reader: Reader, count: int) -> list[Record]:
    """Returns the topic's newest records.

    It looks further back if it must, since compaction and transactions leave gaps.
    """
    firsts, ends, reach = await reader.first_offsets(), await reader.end_offsets(), count
    while True:
        starts = {at: max(firsts[at], end - reach) for at, end in ends.items()}
        records = [record async for some in reader.between(starts, ends) for record in some]
        if len(records) >= count or starts == firsts:
            return sorted(records, key=lambda record: (record.timestamp, record.offset))[-count:]
        reach *= 4


async def _seen(
    record: Record, mapper: InputMapper, registry: Lookups | None, events: list[Known], *, is_event: bool
) -> list[str]:
    """Returns lines for the record as expressions see it. It also adds that to `events`."""
    partition, unread = (
        PartitionOffsets(TopicPartition(record.topic, record.partition)),
        Query(Target("", None, ""), b"", ""),
    )
    request = Inference(record, partition, b"", 0, query=unread, event_headers=record.headers)
    request.event = record.topic.encode() if is_event else None
    while True:
        try:
            return _lines_of(request, mapper, events)
        except SchemaNeeded as needed:
            assert registry and isinstance(needed.which, SchemaId)
            await registry.by_id.fetch(needed.which)


def _lines_of(request: Inference, mapper: InputMapper, events: list[Known]) -> list[str]:
    lines = []
    for name in ("key", "headers"):
        try:
            if value := mapper.about(request, name):
                lines.append(f"{name:8}{_json(value)}")
        except InvalidRequest as error:
            lines.append(f"{name:8}{error}")
    with suppress(InvalidRequest):  # which its fate tells of
        if value := request.record.value:
            body = Body(value, media.sniff(value))
            seen = mapper.as_seen(request, value) if request.event else {"request": parsed(body, keep_digits=True)}
            lines += [f"{name:8}{_json(each)}" for name, each in seen.items()]
            if seen["request"] is not None:
                events.append(seen)
    return lines


def _sent(callee: Callee, label: str, outcome: Outcome, *, is_named: bool) -> Iterator[str]:
    if not (inputs := outcome.sent.get(label)):
        reasons = [
            words for has, words in ((callee.when, "its `when` is false"), (callee.each, "it has no items")) if has
        ]
        yield f"model   {label} is skipped, since {' or '.join(reasons)}"
        return
    body, which = inputs[0].prepared, f", item 1 of {len(inputs)}" if callee.each else ""
    title = f"{label}{which}: " if is_named else ""
    if not callee.settings.prompt:
        yield f"model   {title}{_json(media.embed(body.body, body.content_type))}"
        return
    chat = exact.loads(body.body)
    messages = chat.pop("messages")
    yield f"model   {title}{_json(chat)}"
    for message in messages:
        for number, line in enumerate(_cut(message["content"]).split("\n")):
            yield f"{'' if number else message['role']:8}{printable(line)}".rstrip()


def _failed(failure: Failure, label: str = "") -> str:
    return f"{FIX:8}{label}{failure.code}: {printable(failure.message)}"


def _json(value: Any) -> str:
    return printable(_cut(exact.dumps(value).decode()))


def _cut(text: str) -> str:
    return text if len(text) <= MAX_SHOWN else f"{text[:MAX_SHOWN]}… ({len(text):,} characters in all)"


def printable(text: str) -> str:
    """Returns the text with an escape for each character that could steer a terminal."""
    return "".join(each if each.isprintable() else f"\\u{ord(each):04x}" for each in text)
