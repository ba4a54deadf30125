"""Publishes a job's items within its window, and saves a row for each."""

import asyncio
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from dataclasses import dataclass
from itertools import groupby, islice, repeat
from operator import attrgetter
from time import monotonic
from typing import cast

import msgspec

from inferbus.errors import InferbusError, InvalidRequest, TooLarge
from inferbus.kafka.reader import Reader
from inferbus.kafka.records import Message, Record, TopicPartition
from inferbus.payload import jsontext, media
from inferbus.payload.store import StoreUnavailable
from inferbus.requester.records import headers_of
from inferbus.requester.requester import Requester
from inferbus.requester.stored import stored_output
from inferbus.runtime.waits import WakeUp
from inferbus_batch.blocks import Block, Blocks, BlockSize
from inferbus_batch.inputs.item import Item, Problem
from inferbus_batch.ledger import Ledger, SavedRow
from inferbus_batch.rows import Rows
from inferbus_batch.window import Pacing
from inferbus_schemas import headers as h
from inferbus_schemas.control import JOB_CANCELLED
from inferbus_schemas.result import Error, ErrorCode, Result, Timing

MAX_BYTES_IN_FLIGHT = 32 * 2**20
MAX_SEND = 1000
GATHER = 0.005  # blocks are few, so their results are given time to fill a fetch
MAX_UNSAVED_BYTES = 2**19  # rows are also saved several times a second


class Stopped(InferbusError):
    """The job gave up, and can be resumed."""


class Cancelled(Stopped):
    def __init__(self) -> None:
        super().__init__("the job was cancelled")


@dataclass(frozen=True)
class SendOptions:
    window: Pacing
    rate: float | None = None
    max_errors: int | None = None
    method: str | None = None
    emit: bool | None = None
    headers: h.Headers = ()  # for every request
    keeps_cancelled: bool = False  # whether a request that was cancelled with its job gets a row
    before_sending: Callable[[], Awaitable[None]] | None = None  # it may hold the job back, or raise to stop it
    block_size: BlockSize | None = None


class _Summary(msgspec.Struct):
    error: Error | None
    timings: list[Timing]


_SUMMARY = msgspec.json.Decoder(_Summary)
_PARTITION, _BODY = attrgetter("partition"), attrgetter("body")
_PARTICULARS = re.compile(r"^line \d+: | \(byte \d+\)| \d+ ms")  # without these, like errors count together


class Job:
    def __init__(self, items: Iterator[Item], ledger: Ledger, rows: Rows, options: SendOptions) -> None:
        self._items = enumerate(items)
        self._ledger = ledger
        self._rows = rows
        self._options = options
        # The token keeps two jobs apart, even with the same batch id.
        self._id_prefix = f"{rows.batch_id}-{ledger.fact('token')}-".encode()
        self._id_of = self._id_prefix.replace(b"%", b"%%") + b"%d"
        self._blocks = Blocks(options.block_size, self._id_prefix) if options.block_size else None
        self._in_flight: dict[int, Item] = {}
        self._bytes_in_flight = 0
        self._early: dict[int, bytes] = {}  # results that came while the job was not running
        self._early_stored: list[tuple[int, Item, Result]] = []  # those of them whose output is being fetched
        self._read = 0  # how many items have been taken from the input
        self._sent_before, self._sent_too = 0, set[int]()  # what an earlier run has sent: all below, and these
        self._expected_until = 0
        self._sending = asyncio.Lock()
        self._is_stopping = self.has_sent_all = False
        self._unsaved: list[SavedRow] = []
        self._unsaved_bytes = 0
        self._offsets: dict[str, int] = {}
        self._room = WakeUp()
        self._new_failures = 0
        self._progress_at = monotonic()
        self.batch_id = rows.batch_id
        self.done, self.failed = ledger.counts()

    @property
    def in_flight(self) -> int:
        return len(self._in_flight)

    async def expect(self, sent: int, requests: AsyncIterator[list[Record]]) -> None:
        """Awaits the first `sent` items, and those among the request records, without sending them again."""
        self._sent_before = sent
        async for records in requests:
            self._sent_too.update(index for index, _, _ in self._ours(records))
        self._expected_until = max(sent, max(self._sent_too, default=-1) + 1)

    async def sent_so_far(self) -> int | None:
        """Returns a count of leading items such that Kafka has exactly those, if there is one."""
        async with self._sending:
            return None if self._is_stopping or self._read < self._expected_until else self._read

    def stop_sending(self) -> None:
        """Lets the job end once what has been sent is answered."""
        self._is_stopping = True
        self._room.set()

    async def run(
        self, topic: str, requester: Requester, reader: Reader, watch: Callable[[float], Awaitable[None]]
    ) -> None:
        """`watch` is given the seconds without a result, several times a second, and raises to stop the job."""
        self._topic, self._requester = topic, requester
        starts = await self._catch_up(reader)
        try:
            async with asyncio.TaskGroup() as tasks:
                helpers = tasks.create_task(self._collect(reader.follow(starts))), tasks.create_task(self._watch(watch))
                await self._publish()
                self.has_sent_all = True
                while self._in_flight:
                    await self._room.sleep()
                for helper in helpers:
                    helper.cancel()
        finally:
            self.save()

    def fail_the_rest(self, problem: Problem) -> None:
        for index in list(self._in_flight):
            self._refuse(index, self._take(index), problem)
        for index, item in self._items:
            self._refuse(index, item, item.body if isinstance(item.body, Problem) else problem)
            self._save_if_much()
        self.save()

    async def _catch_up(self, reader: Reader) -> dict[TopicPartition, int]:
        ends, saved = await reader.end_offsets(), self._ledger.fact("offsets") or {}
        starts = (
            {at: min(end, saved.get(f"{at.topic}-{at.partition}", 0)) for at, end in ends.items()} if saved else ends
        )
        async for records in reader.between(starts, ends):
            for index, record, _ in self._ours(records):
                if not self._ledger.had(index):
                    self._early[index] = record.value or b""
        self._offsets = {f"{at.topic}-{at.partition}": offset for at, offset in starts.items()}
        self.save()
        return ends

    async def _publish(self) -> None:
        rate, next_at = self._options.rate, monotonic()
        while True:
            free = self._options.window.size - len(self._in_flight)
            room = min(free, MAX_SEND, int(rate / 20) + 1 if rate else MAX_SEND)
            least = self._options.window.size // 5 if self._blocks else 0  # or each block would have a round of its own
            if (free <= least or self._bytes_in_flight >= MAX_BYTES_IN_FLIGHT) and not self._is_stopping:
                await self._room.sleep()
                continue
            if self._options.before_sending:
                await self._options.before_sending()
            async with self._sending:
                if (indexes := self._next_to_send(room)) is None:
                    return
                if rate:
                    await asyncio.sleep(next_at - monotonic())
                    next_at = max(next_at, monotonic() - 0.05) + len(indexes) / rate
                await self._send(self._requests_for(indexes))
            while self._early_stored:
                await self._finish_stored(*self._early_stored[-1])
                self._early_stored.pop()
            self._save_if_much()
            self._check_errors()

    def _next_to_send(self, room: int) -> list[int] | None:
        """Returns the next requests to send, or None at the end of the input.

        Now and then it returns none, to let other tasks run.
        """
        if self._is_stopping and not self._early and self._read >= self._expected_until:
            return None
        if self._blocks and room > self._blocks.size.rows:
            room -= room % self._blocks.size.rows
        indexes, first = list[int](), self._read
        had, in_flight = self._ledger.had, self._in_flight
        if not in_flight:
            self._progress_at = monotonic()
        for index, item in islice(self._items, MAX_SEND):
            self._read = index + 1
            if had(index):
                continue
            if isinstance(body := item.body, Problem):
                self._refuse(index, item, body)
            elif index in self._early:
                if stored := _stored(result := self._early.pop(index)):
                    self._early_stored.append((index, item, stored))
                    break
                self._finish(index, item, result)
            elif index < self._sent_before or index in self._sent_too:
                in_flight[index] = item
                self._bytes_in_flight += len(body)
            elif not self._is_stopping:
                in_flight[index] = item
                self._bytes_in_flight += len(body)
                indexes.append(index)
                if len(indexes) >= room or self._bytes_in_flight >= MAX_BYTES_IN_FLIGHT:
                    break
        return indexes if self._read > first else None

    def _requests_for(self, indexes: list[int]) -> list[Message]:
        if not (self._blocks and self._blocks.pay):
            return self._one_each(indexes)
        items = [self._in_flight[index] for index in indexes]
        if set(map(attrgetter("method", "content_type"), items)) != {(None, media.JSON)}:
            return self._one_each(indexes)
        blocks, left = self._blocks.pack(self._topic, indexes, list(map(_BODY, items)))
        return blocks + self._one_each(left)

    def _one_each(self, indexes: list[int]) -> list[Message]:
        messages, options = [], self._options
        has_options = options.method or options.emit is not None
        for index in indexes:
            item = self._in_flight[index]
            headers: h.HeaderList = [(h.ID, self._id_of % index), *options.headers]
            if has_options or item.method or item.content_type is not media.JSON:
                headers += _headers_for(item, options)
            messages.append(Message(self._topic, None, cast(bytes, item.body), headers, None, index))
        return messages

    async def _send(self, messages: list[Message]) -> None:
        await asyncio.sleep(0)
        try:
            unsent = await self._requester.send_all(messages)
        except StoreUnavailable as error:
            self._is_stopping = True
            raise Stopped(str(error)) from None
        for message, reason in unsent:
            if not isinstance(reason, TooLarge):
                self._is_stopping = True
                raise Stopped(str(reason))
            if self._blocks and isinstance(message.origin, Block):
                await self._send(self._one_each(self._blocks.give_up(message.origin)))
            else:
                self._refuse(message.origin, self._take(message.origin), Problem(str(reason), ErrorCode.TOO_LARGE))

    async def _finish_stored(self, index: int, item: Item, result: Result) -> None:
        """Puts the output back in its place, and saves it at once, since it is large."""
        try:
            result.output = msgspec.Raw(await stored_output(self._requester.store, result))
        except InvalidRequest as error:
            self._refuse(index, item, Problem(str(error), ErrorCode.MODEL_ERROR))
        except InferbusError as error:
            raise Stopped(str(error)) from None
        else:
            self._finish(index, item, msgspec.json.encode(result), ok=True)
        self.save()

    async def _collect(self, stream: AsyncIterator[list[Record]]) -> None:
        async for records in stream:
            answered, latest = await self._take_results(records)
            if not (self._early or self._early_stored):  # those are not saved yet, so the offsets must not pass them
                ends = dict(zip(map(_PARTITION, records), records, strict=True)).values()
                self._offsets |= {f"{record.topic}-{record.partition}": record.offset + 1 for record in ends}
            if latest:
                timings = jsontext.decode(latest, _SUMMARY).timings
                served_ms = max((each.end_ms - each.start_ms for each in timings), default=0)
                self._options.window.observe(answered, _waited_ms(timings), len(self._in_flight) + answered, served_ms)
                self._progress_at = monotonic()
                self._save_if_much()
                self._check_errors()
                self._room.set()
            await asyncio.sleep(GATHER if self._blocks else 0)

    async def _take_results(self, records: list[Record]) -> tuple[int, bytes | None]:
        """Gives how many requests they answer, and the last result."""
        (answered, latest), in_flight = await self._take_blocks(records), self._in_flight
        for index, record, is_ok in self._ours(records):
            if index in in_flight:  # a repeat is not
                answered, latest = answered + 1, record.value or b""
                if latest.find(b'"output_ref"') >= 0 and (stored := _stored(latest)):
                    await self._finish_stored(index, in_flight[index], stored)
                    self._take(index)
                else:
                    self._finish(index, self._take(index), latest, ok=is_ok)
            elif index >= self._read and not self._ledger.had(index):  # an earlier run has sent it
                self._early[index] = record.value or b""
        return answered, latest

    async def _take_blocks(self, records: list[Record]) -> tuple[int, bytes | None]:
        results, failed = self._blocks.unpack(records) if self._blocks else ({}, [])
        items = list(map(self._in_flight.pop, results))
        self._bytes_in_flight -= sum(map(len, map(_BODY, items)))
        rows = list(map(self._rows.answered, results, items, results.values()))
        self._unsaved += zip(results, repeat(None), rows)
        self._unsaved_bytes += sum(map(len, rows))
        self.done += len(rows)
        if failed:
            await self._send(self._one_each(failed))
        return len(results), next(reversed(results.values()), None)

    async def _watch(self, watch: Callable[[float], Awaitable[None]]) -> None:
        while True:
            await asyncio.sleep(0.25)
            if self._unsaved:
                self.save()
            await watch(monotonic() - self._progress_at if self._in_flight else 0)

    def _ours(self, records: list[Record]) -> Iterator[tuple[int, Record, bool]]:
        """Yields this job's results, each with its index and whether it is ok.

        One that was cancelled with its job is left to a resumed job.
        """
        prefix, skip = self._id_prefix, len(self._id_prefix)
        for record in records:
            headers = dict(record.headers)
            request_id, is_ok = headers.get(h.ID) or b"", headers.get(h.STATUS) == b"ok"
            if (
                request_id[:skip] == prefix
                and (number := request_id[skip:]).isdigit()
                and (is_ok or self._options.keeps_cancelled or not _is_cancelled(record))
            ):
                yield int(number), record, is_ok

    def _take(self, index: int) -> Item:
        item = self._in_flight.pop(index)
        self._bytes_in_flight -= len(item.body) if isinstance(item.body, bytes) else 0
        return item

    def _refuse(self, index: int, item: Item, problem: Problem) -> None:
        self._finish(index, item, self._rows.refusal(f"{self._id_prefix.decode()}{index}", item, problem))

    def _finish(self, index: int, item: Item, result: bytes, *, ok: bool = False) -> None:
        gist = None
        if not ok and (error := jsontext.decode(result, _SUMMARY).error):
            gist = f"{error.code}: {_PARTICULARS.sub('', error.message)[:200]}"
            self.failed += 1
            self._new_failures += 1
        self._unsaved.append((index, gist, row := self._rows.answered(index, item, result)))
        self._unsaved_bytes += len(row)
        self.done += 1

    def _check_errors(self) -> None:
        if self._options.max_errors is not None and self._new_failures > self._options.max_errors:
            raise Stopped(f"{self._new_failures:,} records have failed, which is more than --max-errors")

    def _save_if_much(self) -> None:
        if self._unsaved_bytes >= MAX_UNSAVED_BYTES:
            self.save()

    def save(self) -> None:
        self._ledger.save(self._unsaved, offsets=self._offsets)
        self._unsaved, self._unsaved_bytes = [], 0


def _headers_for(item: Item, options: SendOptions) -> h.HeaderList:
    content_type = None if item.content_type == media.JSON else item.content_type
    return headers_of({"content_type": content_type, "method": item.method or options.method, "emit": options.emit})


def _is_cancelled(record: Record) -> bool:
    error = h.find(record.headers, h.STATUS) == b"dropped" and jsontext.decode(record.value or b"", _SUMMARY).error
    return isinstance(error, Error) and (error.code, error.message) == (ErrorCode.CANCELLED, JOB_CANCELLED)


def _stored(value: bytes) -> Result | None:
    """Returns the result, if its output is in the payload store."""
    result = msgspec.convert(jsontext.loads(value), Result) if b'"output_ref"' in value else None
    return result if result and result.output_ref else None


def _waited_ms(timings: list[Timing]) -> int:
    """Returns how long a request waited. A stage's branches wait side by side, so only the longest counts."""
    by_stage = groupby(timings, key=lambda timing: timing.stage)
    return sum(max(each.start_ms - each.arrival_ms for each in branches) for _, branches in by_stage)
