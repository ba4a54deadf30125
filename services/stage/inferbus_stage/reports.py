"""Tells the other stages what this one needs, and hears what they do."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import suppress

import msgspec

from inferbus.engine.ports import Writer
from inferbus.kafka.records import Message, Record
from inferbus.runtime.clock import epoch_ms
from inferbus_schemas.stages import Report
from inferbus_stage.clocks import ClockWatch
from inferbus_stage.pace import Pace

INTERVAL = 0.5

_REPORT = msgspec.json.Decoder(Report)


async def tell(
    writer: Writer, topic: str, pace: Pace, count_unread: Callable[[], Awaitable[Mapping[str, int]]]
) -> None:
    """Writes reports for ever. A report that is not written is not missed: the next one replaces it."""
    while True:
        await asyncio.sleep(INTERVAL)
        unread = await count_unread() if pace.is_behind(epoch_ms()) else {}
        report = pace.report(unread, epoch_ms())
        await writer.write([Message(topic, report.stage.encode(), msgspec.json.encode(report), [])])


async def listen(stream: AsyncIterator[list[Record]], pace: Pace, clocks: ClockWatch) -> None:
    async for records in stream:
        for record in records:
            with suppress(ValueError, RecursionError, ArithmeticError):
                report = _REPORT.decode(record.value or b"")
                clocks.saw(report.sent_ms)
                pace.hear(report, epoch_ms())
