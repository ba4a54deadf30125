"""Lets one replay of a name run at a time, so that two cannot both send a letter that neither has noted yet.

Each writes a claim on the topic of notes, which has one partition. The first claim that is still alive has the turn.
"""

import asyncio
import secrets
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress

import msgspec

from inferbus.kafka.errors import KafkaError
from inferbus.kafka.reader import Reader
from inferbus.kafka.records import Message, Record
from inferbus.kafka.writer import Writer
from inferbus.runtime.clock import epoch_ms
from inferbus_schemas.replayed import Claim

RENEW_INTERVAL, ALIVE_MS = 5.0, 15_000
RELEASE_TIMEOUT = 2.0


class Claims:
    def __init__(self, letters: str) -> None:
        self._letters = letters
        self._alive: dict[str, int] = {}  # in the topic's order, each with when it was last renewed

    def read(self, records: Sequence[Record]) -> None:
        for record in records:
            with suppress(ValueError, RecursionError):
                claim = msgspec.json.decode(record.value or b"", type=Claim)
                if claim.has_ended or record.timestamp > self._alive.get(claim.token, 0) + ALIVE_MS:
                    self._alive.pop(claim.token, None)
                if claim.letters == self._letters and not claim.has_ended:
                    self._alive[claim.token] = record.timestamp

    def first(self, now_ms: int) -> str | None:
        return next((token for token, at_ms in self._alive.items() if now_ms < at_ms + ALIVE_MS), None)


@asynccontextmanager
async def turn_to_replay(
    reader: Reader, writer: Writer, letters: str, read: Callable[[list[Record]], None], warn: Callable[[str], None]
) -> AsyncIterator[None]:
    """Gives `read` all the notes that earlier replays have written, before the block runs."""
    token, claims, has_warned = secrets.token_hex(8), Claims(letters), False

    async def claim(*, has_ended: bool = False) -> None:
        value = msgspec.json.encode(Claim(letters, token, has_ended))
        for _, error in await writer.write([Message(reader.partitions[0].topic, None, value, [], 0)]):
            raise error

    async def renew() -> None:
        while True:
            await asyncio.sleep(RENEW_INTERVAL)
            with suppress(KafkaError):
                await claim()

    await claim()
    renewing = asyncio.create_task(renew())
    try:
        ends = await reader.end_offsets()
        async for records in reader.follow(await reader.first_offsets()):
            read(records)
            claims.read(records)
            if (first := claims.first(epoch_ms())) == token:
                break
            if first and not has_warned and all(at >= ends[each] for each, at in (await reader.positions()).items()):
                warn("Another replay of these dead letters was running, so this one waits for it.")
                has_warned = True
        yield
    finally:
        renewing.cancel()
        with suppress(KafkaError, TimeoutError):
            await asyncio.wait_for(claim(has_ended=True), RELEASE_TIMEOUT)
