"""`inferbus check NAME --sample`: what a name's newest records would become. It calls no model and commits nothing."""

import logging
from collections.abc import Callable
from contextlib import suppress
from operator import itemgetter
from typing import Any

from inferbus.backends.each import item_attempt, items_of
from inferbus.backends.mapped import Input
from inferbus.config import Config
from inferbus.config.stage import ItemSettings
from inferbus.config.steps import all_steps
from inferbus.engine.decide.offsets import PartitionOffsets
from inferbus.engine.request import Attempt, Failure
from inferbus.errors import InferbusError, InvalidRequest
from inferbus.kafka.connect import open_admin
from inferbus.kafka.reader import Reader, open_reader
from inferbus.kafka.records import Record, TopicPartition, position_of
from inferbus.kafka.topics import exists
from inferbus.payload import exact, media
from inferbus.payload.media import Body
from inferbus.protocols import protocols_of
from inferbus.protocols.base import ModelProtocol, Query
from inferbus.registry.schemas import SchemaId, SchemaNeeded, Schemas
from inferbus.runtime.clock import epoch_ms
from inferbus.step import expressions
from inferbus.step.flow import Callee, Flow, parsed
from inferbus.step.formats.format import Inference
from inferbus.step.hints import absence
from inferbus.step.input import InputMapper
from inferbus.worker.errands import registry_lookups
from inferbus.worker.handlers import HandlerBuilder

MAX_SHOWN = 4000

_SKIPPED = {"tombstone": "it is a tombstone", "filtered": "source.when is false"}


async def show_sample(config: Config, name: str, count: int, show: Callable[[str], None]) -> bool:
    """Says whether every record could be read and mapped."""
    step, schemas = next(step for step in all_steps(config) if step.model == name), Schemas()
    protocols, registry = protocols_of(step), registry_lookups(config, name, schemas)
    handlers = HandlerBuilder(config, step, flow := Flow(name, config.owner(name)), protocols, schemas, None)
    decoder, mapper, events, callee = handlers.decoder(prepares=True), handlers.mapper, list[Any](), flow.callee(0)
    logging.getLogger(expressions.__name__).disabled = True  # the whole sample is judged instead
    topic, is_well = step.source.topic if step.source else step.reads, True
    async with open_admin(config.kafka) as admin:
        if step.source and not await exists(admin, topic):
            raise InferbusError(f"the source {topic} does not exist, or this user may not see it; check the name")
        async with open_reader(admin, config.kafka, topic) as reader:
            records = await _newest(reader, count)
    for record in records:
        (request,) = decoder.decode(PartitionOffsets(TopicPartition(topic, record.partition)), [record], epoch_ms())
        while True:
            try:
                if isinstance(request.needs, SchemaId):
                    raise SchemaNeeded(request.needs)
                lines = _seen(request, mapper, events)
                break
            except SchemaNeeded as needed:
                assert registry and isinstance(needed.which, SchemaId)
                await registry.by_id.fetch(needed.which)
                request.needs = None
                decoder.decode_event(request)
        fates = [_fate(request)]
        if (callee.each or callee.branches) and not (request.answer or request.skipped_as):
            fates = [_fate_in(each, request, protocols[each.name]) for each in callee.branches or [callee]]
        show("\n  ".join([position_of(record), *lines, *fates]))
        is_well &= not any(fate.startswith("FIX") for fate in fates)
    for expression in flow.expressions if events else ():
        for path in sorted(expression.paths):
            if all(absent := [absence({"request": event}, path) for event in events]):
                words, is_likely_a_slip = max(filter(None, absent), key=itemgetter(1))
                show(f"{'FIX ' if is_likely_a_slip else 'note'} {expression.place}: in every one of these, {words}")
                is_well &= not is_likely_a_slip
    if not records:
        show(f"{topic} holds no record.")
    for protocol in protocols.values():
        await protocol.close()
    return is_well


async def _newest(reader: Reader, count: int) -> list[Record]:
    """It looks further back if it must, since compaction and transactions leave gaps."""
    firsts, ends, reach = await reader.first_offsets(), await reader.end_offsets(), count
    while True:
        starts = {at: max(firsts[at], end - reach) for at, end in ends.items()}
        records = [record async for some in reader.between(starts, ends) for record in some]
        if len(records) >= count or starts == firsts:
            return sorted(records, key=lambda record: (record.timestamp, record.offset))[-count:]
        reach *= 4


def _seen(request: Inference, mapper: InputMapper, events: list[Any]) -> list[str]:
    """Also adds the request, as expressions see it, to `events`."""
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
            events.append(
                whole := mapper.read_event(request, value)[0] if request.event else parsed(body, keep_digits=True)
            )
            lines.append(f"request {_json(whole)}")
    return lines


def _fate(request: Inference) -> str:
    if request.skipped_as:
        return f"skipped, since {_SKIPPED[request.skipped_as]}"
    if type(request.answer) is Body:
        return "the first stage is skipped, since its `when` is false"
    return _as_sent(request)


def _fate_in(callee: Callee, request: Inference, protocol: ModelProtocol) -> str:
    def prepare(query: Query) -> Query:
        return protocol.prepare(protocol.target, query.body, query.content_type)

    assert isinstance(callee.settings, ItemSettings)
    attempt, input = (
        Attempt(request, request.partition, request.query, None, request.known),
        Input(callee.input, prepare),
    )
    try:
        if callee.when and not callee.when.holds(request.known):
            return f"model   {callee.name} is skipped, since its `when` is false"
        items = items_of(attempt, callee.each, callee.settings) if callee.each else None
    except InvalidRequest as error:
        attempt.answer = Failure.refusing(error)
        return _as_sent(attempt)
    if items is None:
        input.apply(attempt)
        return _as_sent(attempt, f"{callee.name}: ")
    if not items:
        return f"model   {callee.name} has no items"
    return _as_sent(item_attempt(attempt, items[0], input), f"{callee.name}, item 1 of {len(items)}: ")


def _as_sent(request: Inference | Attempt, label: str = "") -> str:
    if type(request.answer) is Failure:
        return f"FIX     {label}{request.answer.code}: {request.answer.message}"
    return f"model   {label}{_json(media.embed(request.query.body, request.query.content_type))}"


def _json(value: object) -> str:
    text = exact.dumps(value).decode()
    shown = "".join(each if each.isprintable() else f"\\u{ord(each):04x}" for each in text[:MAX_SHOWN])
    return shown if len(text) <= MAX_SHOWN else f"{shown}… ({len(text):,} characters in all)"
