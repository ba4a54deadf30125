"""Sends dead letters back to the topic that they came from."""

import asyncio
import json
from collections import Counter
from collections.abc import Callable
from contextlib import AsyncExitStack, aclosing
from dataclasses import dataclass, field
from time import monotonic

from inferbus.config import Config
from inferbus.config.own import OWN_TOPICS
from inferbus.control.topic import with_layout
from inferbus.errors import InferbusError
from inferbus.kafka.connect import Clients, open_admin, open_clients
from inferbus.kafka.errors import INVALID, MAY_NOT_USE_TOPIC, TOO_LARGE
from inferbus.kafka.reader import open_reader
from inferbus.kafka.records import Message, Record, TopicPartition
from inferbus.kafka.topics import ensure_topics, exists
from inferbus.kafka.writer import Writer, explain_unwritten
from inferbus.ops.history import note_event
from inferbus.ops.letters import Progress, Selection, read_letters, text_of
from inferbus.ops.replay_turn import turn_to_replay
from inferbus.ops.replayed import Notes, notes_on, past_bookmark, read_notes
from inferbus.ops.resend import Resender, Skip
from inferbus.telemetry.causes import counted, one_line
from inferbus_schemas import headers as h

_FIXES = {
    Skip.UNREAD: "if the name's group should read their topic, give its service's --config",
    Skip.REFUSED: "see their topic's max.message.bytes and cleanup.policy",
}


@dataclass(frozen=True)
class ReplayOptions:
    """How a replay goes about its work."""

    limit: int | None = None
    rate: float | None = None  # letters a second
    as_json: bool = False
    progress: Progress | None = None
    warn: Callable[[str], None] = lambda _: None


@dataclass
class _Replay:
    clients: Clients
    resender: Resender
    selection: Selection
    options: ReplayOptions
    dry_run: bool
    report: Callable[[str], None]
    notes_topic: str | None = None
    count: int = 0
    skipped: Counter[Skip] = field(default_factory=Counter)  # of the letters that a later replay may yet send
    unsettled: set[int] = field(default_factory=set)  # partitions whose bookmark has come to a letter that is left
    next_at: float = 0.0

    @property
    def is_over(self) -> bool:
        return self.count == self.options.limit

    async def take(self, letters: list[Record], unsent: list[Record]) -> None:
        """Sends those of the unsent letters that are wanted, and moves the bookmark as far as all are settled."""
        step = max(1, int(self.options.rate / 10)) if self.options.rate else len(letters)
        left, due, hopeless = [], [], []
        for letter in unsent:
            if self.is_over or not self.selection.includes(letter):
                left.append(letter)
            elif isinstance(request := await self.resender.request_for(letter), Skip):
                self.report(self._line(letter, skipped=request))
                if request is Skip.UNREAD:
                    left.append(letter)
                    self.skipped[request] += 1
                else:
                    hopeless.append(letter)
            else:
                self.count += 1
                due.append((letter, request))
        for start in range(0, len(due), step):
            left += await self._send(due[start : start + step])
        if not self.dry_run:
            await self._note(hopeless)  # so that they are no longer listed as open
        last = letters[-1]
        if not self.dry_run and last.partition not in self.unsettled:
            at = TopicPartition(last.topic, last.partition)
            await self.clients.consumer.commit({at: min((each.offset for each in left), default=last.offset + 1)})
        if left:
            self.unsettled.add(last.partition)

    async def _send(self, due: list[tuple[Record, Message]]) -> list[Record]:
        """Gives back the letters that their topic refuses."""
        failures: dict[int, tuple[Message, Exception]] = {}
        if not self.dry_run:
            if rate := self.options.rate:
                await asyncio.sleep(self.next_at - monotonic())
                self.next_at = monotonic() + len(due) / rate
            unwritten = await Writer(self.clients.producer).write([request for _, request in due])
            failures = {id(request): (request, error) for request, error in unwritten}
        sent = [letter for letter, request in due if id(request) not in failures]
        for letter in sent:
            self.report(self._line(letter))
        if not self.dry_run:
            await self._note(sent)
        for request, error in failures.values():
            if not isinstance(error, TOO_LARGE + INVALID):
                raise InferbusError(explain_unwritten(request, error))
        refused = [letter for letter, request in due if id(request) in failures]
        for letter in refused:
            self.report(self._line(letter, skipped=Skip.REFUSED))
            self.skipped[Skip.REFUSED] += 1
        self.count -= len(refused)
        return refused

    async def _note(self, sent: list[Record]) -> None:
        if topic := self.notes_topic:
            notes = [Message(topic, None, note, []) for note in notes_on(sent)]
            if unwritten := await Writer(self.clients.producer).write(notes):
                self.options.warn(f"A later replay may send some of these again: {explain_unwritten(*unwritten[0])}")
                self.notes_topic = None

    def _line(self, letter: Record, skipped: Skip | None = None) -> str:
        request_id, code, message = (text_of(letter, name) for name in (h.ID, h.ERROR_CODE, h.ERROR_MESSAGE))
        if self.options.as_json:
            told = {"id": request_id, "code": code, "message": message, "failed_ms": letter.timestamp}
            return json.dumps(told | {"source": text_of(letter, h.SOURCE), "skipped": skipped})
        fields = [request_id, f"skipped: {skipped}"] if skipped else [request_id, code, message]
        return "\t".join(one_line(each, len(each)) for each in fields)


async def replay_dead_letters(
    config: Config,
    name: str,
    selection: Selection,
    *,
    dry_run: bool,
    report: Callable[[str], None],
    options: ReplayOptions | None = None,
) -> int:
    """Stops at the topic's present end, so a request that fails again is not replayed in a loop."""
    options = options or ReplayOptions()
    async with AsyncExitStack() as stack:
        config = await with_layout(await stack.enter_async_context(open_admin(config.kafka)), config, name)
        topics = config.topics(name)
        # Compressed, because a request may have fitted its topic only that way.
        kafka, group = config.kafka.model_copy(update={"compression": "gzip"}), topics.replay_group
        clients = await stack.enter_async_context(open_clients(kafka, group))
        reader = await stack.enter_async_context(open_reader(clients.admin, kafka, selection.topic(topics)))
        resender = Resender(config, clients.admin, name, selection.hook, stack)
        replay, notes = _Replay(clients, resender, selection, options, dry_run, report), Notes(selection.topic(topics))
        replay.notes_topic = await _open_notes(stack, config, replay, topics.replayed, notes)

        starts, ends = await reader.first_offsets(), await reader.end_offsets()
        if sends_again := bool(selection.again or selection.ids):
            # A filter would take the bookmark back.
            is_whole = selection == Selection(again=True, hook=selection.hook) and not options.limit
            replay.unsettled = set() if is_whole else {at.partition for at in starts}
        else:
            starts = await past_bookmark(clients.admin, topics, starts, ends)
        clients.consumer.assign(reader.partitions)
        async with aclosing(read_letters(reader, starts, ends, options.progress)) as batches:
            async for letters in batches:
                await replay.take(letters, letters if sends_again else notes.unsent(letters))
                if replay.is_over:
                    break
        if replay.count and not dry_run:
            words = f"{counted(replay.count, 'dead letter')} replayed"
            await note_event(clients.admin, Writer(clients.producer), topics, "replay", words)
    if skipped := replay.skipped:
        fixes = "; ".join(_FIXES[each] for each in skipped)
        sent = f"{replay.count:,} {'would be' if dry_run else 'were'} sent"
        raise InferbusError(f"{sent}, and {skipped.total():,} skipped and left for a later replay; {fixes}")
    return replay.count


async def _open_notes(stack: AsyncExitStack, config: Config, replay: _Replay, topic: str, notes: Notes) -> str | None:
    """Waits for the replay's turn and reads the notes. Returns their topic if more can be written there."""
    admin, warn = replay.clients.admin, replay.options.warn
    try:
        if replay.dry_run:
            await read_notes(admin, config.kafka, topic, notes)
            return None
        await ensure_topics(admin, config.kafka, [topic], {topic: OWN_TOPICS["replayed"].config})
        reader = await stack.enter_async_context(open_reader(admin, config.kafka, topic))
        writer = Writer(replay.clients.producer)
        await stack.enter_async_context(turn_to_replay(reader, writer, notes.topic, notes.read, warn))
    except (InferbusError, MAY_NOT_USE_TOPIC) as error:
        if await exists(admin, topic) and isinstance(error, InferbusError):
            raise
        await read_notes(admin, config.kafka, topic, notes)
        warn(f"Without the topic {topic}, a later replay may send again what a filtered one has sent.")
        return None
    return topic
