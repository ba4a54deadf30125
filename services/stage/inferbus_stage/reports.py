"""Tells the other stages what this one needs, and hears what they do."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress

import msgspec

from inferbus.config.pipeline import PipelineSettings
from inferbus.engine.ports import Writer
from inferbus.kafka.records import Message, Record
from inferbus.runtime.clock import epoch_ms
from inferbus_schemas.stages import Report
from inferbus_stage.clocks import ClockWatch
from inferbus_stage.policy import Late

INTERVAL = 0.5

_REPORT = msgspec.json.Decoder(Report)


async def tell(writer: Writer, topic: str, pipeline: PipelineSettings, index: int, policy: Late) -> None:
    """A report that is not written is not missed: the next one replaces it."""
    stage, names = pipeline.stages[index], [each.name for each in pipeline.stages]
    while True:
        since_ms, busy_before = epoch_ms(), policy.busy_ms
        await asyncio.sleep(INTERVAL)
        now_ms = epoch_ms()
        busy = (policy.busy_ms - busy_before) / max(1, now_ms - since_ms) / policy.concurrency
        report = Report(stage.name, names, *policy.latency.needs(now_ms), round(busy, 3), now_ms)
        await writer.write([Message(topic, stage.name.encode(), msgspec.json.encode(report), [])])


async def listen(stream: AsyncIterator[list[Record]], policy: Late, clocks: ClockWatch) -> None:
    async for records in stream:
        for record in records:
            with suppress(ValueError, RecursionError):
                report = _REPORT.decode(record.value or b"")
                clocks.saw(report.sent_ms)
                policy.hear(report, epoch_ms())
