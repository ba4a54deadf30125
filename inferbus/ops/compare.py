"""Reads the outcomes that `inferbus compare` needs. A shadow's wait for the real ones on disk, not in memory."""

import sqlite3
from collections.abc import AsyncIterator
from contextlib import closing, suppress
from typing import Any

from msgspec.structs import replace

from inferbus.config import Config
from inferbus.control.topic import with_layout
from inferbus.errors import InferbusError
from inferbus.kafka.connect import Admin, open_admin
from inferbus.kafka.reader import open_reader
from inferbus.kafka.records import Record
from inferbus.ops.agreement import Comparer, Comparison
from inferbus.ops.variants import find_variant, in_force
from inferbus.payload import jsontext
from inferbus.payload.store import PayloadStore, open_store
from inferbus.requester.history import CLOCK_SKEW_MS
from inferbus.requester.records import parse_result
from inferbus.requester.stored import stored_output
from inferbus.runtime.clock import epoch_ms
from inferbus_schemas.result import MAIN, Result


async def compare(config: Config, name: str, wanted: str, since: float, on: str | None, tolerance: float) -> Comparison:
    config.dialect(name, among=("native",))
    async with open_admin(config.kafka) as admin:
        config = await with_layout(admin, config, name)
        topics, since_ms = config.topics(name), epoch_ms() - round(since * 1000)
        variant = find_variant(name, in_force(topics.variants, []), wanted)
        if not topics.has_all_results:
            raise InferbusError(f"{name} keeps only its failures, so there is nothing to compare; set `results: all`")
        comparer = Comparer(variant.stage, variant.name, variant.role, on, tolerance, variant.branch)
        if variant.role == "shadow":
            return await _join(admin, config, name, wanted, since_ms, comparer)
        if on or tolerance:
            raise InferbusError(f"{wanted} is no shadow, so no request has two outputs; leave out --on and --tolerance")
        async for _, result in _results(admin, config, topics.results, since_ms):
            comparer.count(result, MAIN)
            comparer.count(result, wanted)
        return comparer.result()


async def _join(admin: Admin, config: Config, name: str, shadow: str, since_ms: int, comparer: Comparer) -> Comparison:
    """By id and arrival time, since an id may be used again. A repeated outcome counts once."""
    topics, store = config.topics(name), open_store(config.payloads)
    with closing(sqlite3.connect("")) as waiting:  # in a temporary file
        waiting.execute("create table outcomes (id, arrival_ms, value, primary key (id, arrival_ms))")
        async for record, result in _results(admin, config, topics.shadow, since_ms):
            if result.timings and result.timings[-1].variant == shadow:
                waiting.execute("replace into outcomes values (?, ?, ?)", (result.id, result.arrival_ms, record.value))
        (first_ms,) = waiting.execute("select min(arrival_ms) from outcomes").fetchone()
        async for record, real in _results(admin, config, topics.results, (first_ms or since_ms) - CLOCK_SKEW_MS):
            which = "from outcomes where id = ? and arrival_ms = ?", (real.id, real.arrival_ms)
            for (value,) in waiting.execute(f"select value {which[0]}", which[1]).fetchall():
                waiting.execute(f"delete {which[0]}", which[1])
                if comparer.are_comparable(real, copy := parse_result(replace(record, value=value))):
                    comparer.compare(real.id, await _output(real, store), await _output(copy, store))
        return comparer.result(*waiting.execute("select count(*) from outcomes").fetchone())


async def _results(admin: Admin, config: Config, topic: str, since_ms: int) -> AsyncIterator[tuple[Record, Result]]:
    async with open_reader(admin, config.kafka, topic) as reader:
        async for records in reader.between(await reader.offsets_at(since_ms), await reader.end_offsets()):
            for record in records:
                with suppress(InferbusError):
                    yield record, parse_result(record)


async def _output(result: Result, store: PayloadStore | None) -> Any:
    return jsontext.loads(await stored_output(store, result)) if result.output_ref else result.output
