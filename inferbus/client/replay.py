"""Sends dead letters back to the topic that they came from."""

from collections.abc import Callable
from dataclasses import dataclass

from inferbus.config import Config, Topics
from inferbus.errors import InferbusError
from inferbus.kafka.connect import Admin, open_clients
from inferbus.kafka.groups import committed_offsets
from inferbus.kafka.reader import open_reader
from inferbus.kafka.records import Message, Record, TopicPartition, parse_position, without
from inferbus.kafka.writer import Writer, explain_unwritten
from inferbus.payload.redact import CREDENTIAL_HEADERS
from inferbus_schemas import headers as h

# The old times would have the request dropped at once.
_NOT_REPLAYED = h.DEAD_LETTER_ONLY | CREDENTIAL_HEADERS | {h.ARRIVAL, h.DEADLINE, h.ID}


@dataclass(frozen=True)
class Selection:
    codes: frozenset[str] = frozenset()
    ids: frozenset[str] = frozenset()
    again: bool = False  # also those that an earlier replay sent

    def includes(self, letter: Record) -> bool:
        code, request_id = _text(letter, h.ERROR_CODE), _text(letter, h.ID)
        return (not self.codes or code in self.codes) and (not self.ids or request_id in self.ids)


async def replay_dead_letters(
    config: Config, name: str, selection: Selection, *, dry_run: bool, report: Callable[[str], None]
) -> int:
    """Stops at the topic's present end, so a request that fails again is not replayed in a loop."""
    topics, count = config.topics(name), 0
    # Compressed, because a request may have fitted its topic only that way.
    kafka = config.kafka.model_copy(update={"compression": "gzip"})
    group = f"{topics.group}.replay"
    async with open_clients(kafka, group) as clients, open_reader(clients.admin, kafka, topics.dead_letter) as reader:
        starts, ends = await reader.first_offsets(), await reader.end_offsets()
        if not (selection.again or selection.ids):
            done = await committed_offsets(clients.admin, group, reader.partitions)
            starts |= {at: max(offset, starts[at]) for at, (offset, _) in done.items() if offset <= ends[at]}
        clients.consumer.assign(reader.partitions)
        writer = Writer(clients.producer)
        async for letters in reader.between(starts, ends):
            messages = []
            for letter in filter(selection.includes, letters):
                original = await _original(config, clients.admin, topics, letter)
                if original is None:
                    report(f"{_text(letter, h.ID)}\tskipped: it was not copied, and has left its request topic")
                    continue
                report("\t".join(_text(letter, name) for name in (h.ID, h.ERROR_CODE, h.ERROR_MESSAGE)))
                messages.append(_request(topics, letter, original))
            count += len(messages)
            if dry_run or not letters:
                continue
            if unwritten := await writer.write(messages):
                raise InferbusError(explain_unwritten(*unwritten[0]))
            if not (selection.codes or selection.ids):
                last = letters[-1]
                await clients.consumer.commit({TopicPartition(last.topic, last.partition): last.offset + 1})
    return count


def _source_topic(topics: Topics, letter: Record) -> str:
    """A pipeline's request resumes at the stage where it failed. A dead letter can name no other topic."""
    position = parse_position(_text(letter, h.SOURCE))
    return position.topic if position and position.topic.startswith(topics.stage("")) else topics.requests


def _request(topics: Topics, letter: Record, original: Record) -> Message:
    headers = without(original.headers, _NOT_REPLAYED)
    if request_id := h.find(letter.headers, h.ID):
        headers.append((h.ID, request_id))
    return Message(_source_topic(topics, letter), original.key, original.value, headers)


async def _original(config: Config, admin: Admin, topics: Topics, letter: Record) -> Record | None:
    if not h.find(letter.headers, h.OMITTED):
        return letter
    position = parse_position(_text(letter, h.SOURCE))
    if not position or position.topic != _source_topic(topics, letter):
        return None
    async with open_reader(admin, config.kafka, position.topic) as reader:
        return await reader.record_at(position)


def _text(letter: Record, header: str) -> str:
    return " ".join(h.as_text(h.find(letter.headers, header) or b"").splitlines())
