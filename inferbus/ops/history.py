"""Reads a name's activity topic, or its results if it has none, and adds a command's own events."""

import asyncio
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass, field

import msgspec

from inferbus.config import Config, KafkaSettings, Topics
from inferbus.kafka.connect import Admin
from inferbus.kafka.errors import MAY_NOT_USE_TOPIC
from inferbus.kafka.reader import Offsets, open_reader
from inferbus.kafka.records import Message, Record
from inferbus.kafka.topics import exists
from inferbus.kafka.writer import Writer
from inferbus.ops.activity import Activity, Totals
from inferbus.ops.letters import text_of
from inferbus.runtime.clock import epoch_ms
from inferbus.telemetry.causes import gist
from inferbus_schemas import headers as h
from inferbus_schemas.activity import MINUTE_MS, OK, Event
from inferbus_schemas.control import DEFAULT_QUEUE
from inferbus_schemas.result import Error, Timing, Usage

MAX_SAMPLE = 50_000
FAILURES_LOOKED_AT = 50  # in each partition


@dataclass
class _Followed:
    activity: Activity = field(default_factory=Activity)
    positions: Offsets | None = None
    reading: asyncio.Lock = field(default_factory=asyncio.Lock)


class Histories:
    """Keeps what it has read of each name, so that the next look reads only what is new."""

    def __init__(self, kept: float, detailed: float) -> None:
        """Charts and events are `kept` for that many seconds, and all series for `detailed`."""
        self._kept_ms, self._detailed_ms = round(1000 * max(kept, detailed)), round(1000 * detailed)
        self._followed: defaultdict[str, _Followed] = defaultdict(_Followed)

    async def of(self, admin: Admin, kafka: KafkaSettings, topics: Topics) -> Activity:
        """It is empty if there is no such topic, or this user may not read it."""
        followed, now_ms = self._followed[topics.activity], epoch_ms()
        async with followed.reading:
            followed.activity.detailed_from_ms = now_ms - self._detailed_ms
            if not await exists(admin, topics.activity):
                return Activity()
            with suppress(MAY_NOT_USE_TOPIC):
                await self._read(admin, kafka, topics.activity, followed, max(0, now_ms - self._kept_ms))
            followed.activity.forget(now_ms, self._kept_ms + MINUTE_MS)
        return followed.activity

    async def _read(self, admin: Admin, kafka: KafkaSettings, topic: str, followed: _Followed, since_ms: int) -> None:
        async with open_reader(admin, kafka, topic) as reader:
            ends, known = await reader.end_offsets(), followed.positions
            if known and any(known.get(at, 0) > end for at, end in ends.items()):  # the topic was made anew
                followed.activity, known = Activity(), None
            positions = followed.positions = dict(known or await reader.offsets_at(since_ms - since_ms % MINUTE_MS))
            async for records in reader.between(positions, ends):
                followed.activity.read(records)
                positions |= {at: each.offset + 1 for each in records[-1:] for at in ends if at[1] == each.partition}
                await asyncio.sleep(0)  # a gateway has callers to serve meanwhile


async def note_event(admin: Admin, writer: Writer, topics: Topics, what: str, words: str) -> None:
    """Puts what a command has done on the name's timeline, if it has one and this user may."""
    if await exists(admin, topics.activity):
        event = Event(what, words, epoch_ms())
        await writer.write([Message(topics.activity, event.key.encode(), msgspec.json.encode(event), [])])


class _Summary(msgspec.Struct):
    """A result without its output, which is then skipped and not parsed."""

    arrival_ms: int
    finished_ms: int
    error: Error | None = None
    timings: list[Timing] = []
    usage: Usage | None = None


_SUMMARY = msgspec.json.Decoder(_Summary)


async def totals_of_results(admin: Admin, config: Config, name: str, since_ms: int) -> tuple[Totals, int]:
    """For services that may not write their counts. Returns those of the newest results, and how many there are."""
    totals = Totals()
    async with open_reader(admin, config.kafka, config.topics(name).results) as reader:
        starts, ends = await reader.offsets_at(since_ms), await reader.end_offsets()
        count = sum(ends[at] - starts[at] for at in ends)
        if count > MAX_SAMPLE:
            starts = {at: end - (end - starts[at]) * MAX_SAMPLE // count for at, end in ends.items()}
        async for records in reader.between(starts, ends):
            for record in records:
                with suppress(msgspec.DecodeError, RecursionError):
                    _count(totals, _SUMMARY.decode(record.value or b""))
    return totals, count


async def newest_messages(admin: Admin, kafka: KafkaSettings, topic: str, shadow: str | None) -> dict[str, str]:
    """Returns the most common message of each error code, among the last dead letters or a shadow's last results."""
    errors: list[Error] = []
    with suppress(MAY_NOT_USE_TOPIC):
        async with open_reader(admin, kafka, topic) as reader:
            firsts, ends = await reader.first_offsets(), await reader.end_offsets()
            starts = {at: max(firsts[at], end - FAILURES_LOOKED_AT) for at, end in ends.items()}
            async for records in reader.between(starts, ends):
                errors += filter(None, (_error_in(record, shadow) for record in records))
    examples = {(each.code, gist(each.message)): each.message for each in errors}
    kinds = Counter((each.code, gist(each.message)) for each in errors).most_common()
    return {kind[0]: examples[kind] for kind, _ in reversed(kinds)}


def _error_in(record: Record, shadow: str | None) -> Error | None:
    if not shadow:
        return Error(text_of(record, h.ERROR_CODE), text_of(record, h.ERROR_MESSAGE), "")
    with suppress(msgspec.DecodeError, RecursionError):
        result = _SUMMARY.decode(record.value or b"")
        return result.error if result.timings and result.timings[-1].variant == shadow else None
    return None


def _count(totals: Totals, result: _Summary) -> None:
    outcomes = totals.series[result.error.stage if result.error else "", "queue", DEFAULT_QUEUE, ""]
    outcomes.ends[result.error.code if result.error else OK] += 1
    outcomes.ms.update([] if result.error else [result.finished_ms - result.arrival_ms])
    totals.last_outcome_ms = max(totals.last_outcome_ms or 0, result.finished_ms)
    totals.usage = result.usage.plus(totals.usage) if result.usage else totals.usage
    for timing in (each for each in result.timings if each.batch_size):
        calls = totals.series[timing.stage, "calls", "", timing.branch or ""]
        totals.last_call_ms = max(totals.last_call_ms, timing.start_ms)
        calls.ms[timing.end_ms - timing.start_ms] += 1
        calls.wait_ms[timing.start_ms - timing.arrival_ms] += 1
