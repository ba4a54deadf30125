"""What the sink asks of a commit strategy, and the default one: at least once."""

from collections.abc import Callable, Hashable, Iterable
from operator import attrgetter
from typing import Any, NamedTuple, Protocol

from msgspec.structs import replace

from inferbus.engine.delivery.source import Source
from inferbus.engine.ports import Writer
from inferbus.engine.request import Write
from inferbus.kafka.errors import NotTried, OffsetMetadataTooLargeError
from inferbus.kafka.writer import explain_unwritten
from inferbus_schemas.commit import MAX_LENGTH


class Round(NamedTuple):
    written: list[Write]  # whatever is still in their `then` is written later
    left: list[Write]  # in their order
    problem: str | None = None


class Commits(Protocol):
    interval: float  # the least time between two rounds of a queue
    queue_of: Callable[[Write], Hashable]
    finishes_all: bool  # whether even a record that leads to no write must go through a round

    async def deliver(self, key: Any, writes: list[Write]) -> Round:
        """Makes one round of the queue with that key."""

    async def commit(self) -> Iterable[Hashable]:
        """Commits finished offsets, or names the queues that must make a round to do so."""

    async def close(self) -> None: ...


async def write_all(
    writer: Writer, writes: list[Write], fall_back_on: tuple[type[Exception], ...] = (Exception,)
) -> list[tuple[Write, Exception]]:
    """Writes each, or its fallback. If one cannot be written, this gives back all that were not, in order."""
    done: set[Write] = set()
    while writes := [write for write in writes if write.topic]:
        has_groups = [write for write in writes if write.beside]
        unwritten = await (_write_groups(writer, writes, done) if has_groups else writer.write(writes))
        left: list[tuple[Write, Exception]] = []
        for write, error in unwritten:
            if isinstance(error, NotTried) or (isinstance(error, fall_back_on) and _fall_back(write, error)):
                left.append((write, NotTried()))
            else:
                left.append((write, error))
        if not all(isinstance(error, NotTried) for _, error in left):
            return left
        writes = [write for write, _ in left]
    return []


async def _write_groups(writer: Writer, writes: list[Write], done: set[Write]) -> list[tuple[Write, Exception]]:
    """Writes those that are beside each write too. It notes in `done` what need not be written again."""
    groups = {each: write for write in writes for each in (*write.beside, write) if each not in done}
    unwritten = dict(await writer.write([*groups]))
    failures: dict[Write, Exception] = {}
    for each, write in groups.items():
        if each in unwritten and isinstance(failures.get(write), NotTried | None):
            failures[write] = unwritten[each]
        elif each not in unwritten and each is not write:  # a write itself may yet become its fallback
            done.add(each)
    return [*failures.items()]


def _fall_back(write: Write, error: Exception) -> bool:
    """Replaces a refused write with its fallback.

    A fallback on another topic follows the refused write, so that it waits for its turn there if it has one.
    """
    topic = write.topic
    if not write.fall_back(error):
        return False
    if write.origin.place and write.topic != topic:
        write.then, write.topic, write.beside = [replace(write)], "", ()
    return True


class AtLeastOnce:
    """Each topic has a queue. An outcome is written first, and its offset is committed a little later."""

    interval, finishes_all = 0.0, False
    queue_of: Callable[[Write], Hashable] = attrgetter("topic")

    def __init__(self, source: Source, writer: Writer) -> None:
        self._source = source
        self._writer = writer
        self._max_metadata = MAX_LENGTH

    async def deliver(self, key: str, writes: list[Write]) -> Round:
        if not (unwritten := await write_all(self._writer, writes)):
            return Round(writes, [])
        left = dict(unwritten)
        problem = next(explain_unwritten(*each) for each in unwritten if not isinstance(each[1], NotTried))
        return Round([write for write in writes if write not in left], list(left), problem)

    async def commit(self) -> Iterable[Hashable]:
        await self._source.pass_trailing_gaps()
        try:
            await self._source.commit({each: each.checkpoint(self._max_metadata) for each in self._source.readings})
        except OffsetMetadataTooLargeError:
            self._max_metadata //= 2
        return ()

    async def close(self) -> None:
        """Does nothing, since the writer belongs to the service."""
