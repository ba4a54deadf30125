"""Makes the request that a dead letter stands for, and finds the topic that it may go to."""

from contextlib import AsyncExitStack, suppress
from enum import StrEnum

from inferbus.config import Config
from inferbus.config.topics import in_queue, waiting_part
from inferbus.config.values import is_name
from inferbus.kafka.connect import Admin
from inferbus.kafka.errors import FORBIDDEN
from inferbus.kafka.groups import committed_offsets, subscriptions
from inferbus.kafka.reader import Reader, open_reader
from inferbus.kafka.records import Message, Position, Record, parse_position, without
from inferbus.kafka.topics import existing_partitions, exists
from inferbus.ops.letters import text_of
from inferbus.payload.redact import CREDENTIAL_HEADERS
from inferbus_schemas import headers as h

# The old times would have the request dropped at once.
_NOT_REPLAYED = h.DEAD_LETTER_ONLY | CREDENTIAL_HEADERS | {h.ARRIVAL, h.DEADLINE, h.ID, h.EVENT, h.REPLAY}
CLOCK_SKEW_MS = 2000


class Skip(StrEnum):
    GONE = "it was not copied, and has left its request topic"
    LEFT_SOURCE = "its event is gone from the source, which has deleted it or has kept only a newer change"
    TOMBSTONE = "it has no value, and on a compacted topic that would delete a record"
    UNREAD = "it came from a topic that this name's group does not read"
    REFUSED = "its topic refuses it, as too large or as lacking a key"


class Resender:
    def __init__(self, config: Config, admin: Admin, name: str, hook: str | None, stack: AsyncExitStack) -> None:
        self._config = config
        self._admin = admin
        self._topics = config.topics(name)
        self._is_known = config.knows(name)
        self._hook = hook
        self._stack = stack
        self._is_read: dict[str, bool] = {}
        self._readers: dict[str, Reader] = {}

    async def request_for(self, letter: Record) -> Message | Skip:
        source = parse_position(text_of(letter, h.SOURCE))
        topic = self._topics.hook(self._hook) if self._hook else source.topic if source else self._topics.requests
        # An event goes back through the name's own topic, since its source is never written to.
        if (event := h.find(letter.headers, h.EVENT)) and topic == h.as_text(event):
            topic = in_queue(self._topics.requests, self._topics.source_queue)
        elif topic == self._topics.source:
            return Skip.UNREAD
        if not (self._hook or await self._reads(topic)):
            return Skip.UNREAD
        if not (original := await self._original(letter, source) if h.find(letter.headers, h.OMITTED) else letter):
            return Skip.LEFT_SOURCE if event and source and source.topic == h.as_text(event) else Skip.GONE
        # A request whose body is in the payload store may have come with no value.
        value = (original.value or b"") if h.find(original.headers, h.PAYLOAD) else original.value
        if value is None and not event:
            return Skip.TOMBSTONE
        headers = without(original.headers, _NOT_REPLAYED)
        if request_id := h.find(letter.headers, h.ID):
            headers.append((h.ID, request_id))
        if event:
            headers += [(h.EVENT, event), (h.REPLAY, h.AS_REPLAY)]
        return Message(topic, original.key, value, headers)

    async def _reads(self, topic: str) -> bool:
        if topic not in self._is_read:
            self._is_read[topic] = is_name(topic) and await exists(self._admin, topic) and await self._ask(topic)
        return self._is_read[topic]

    async def _ask(self, topic: str) -> bool:
        """Says whether the group reads that topic.

        The group's members know best. With none, the config does, and with no config, the group's commits.
        """
        stages, (plain, _, queue) = self._topics.stage(""), topic.rpartition(".")
        plain = plain if queue in self._topics.queues[1:] and plain != stages[:-1] else topic
        usual, group = self._topics.of_stage(plain.removeprefix(stages) if plain.startswith(stages) else None)
        with suppress(*FORBIDDEN):
            if topics := await subscriptions(self._admin, group):
                return topic in topics
            if plain != usual and not self._is_known:
                partitions = (await self._reader(topic)).partitions
                return bool(await committed_offsets(self._admin, group, partitions))
        return plain == usual

    async def _original(self, letter: Record, source: Position | None) -> Record | None:
        hooks = [self._topics.hook(part) for part in (self._hook, waiting_part(self._hook))] if self._hook else None
        if not source or (hooks and source.topic not in hooks):
            return None
        if not (source.topic in self._readers or await existing_partitions(self._admin, [source.topic])):
            return None
        if not (record := await (await self._reader(source.topic)).record_at(source)):
            return None
        # In a topic that was made anew, the offset is another request's.
        is_event = h.find(letter.headers, h.EVENT) == source.topic.encode()  # whose own id means nothing to us
        if (request_id := h.find(record.headers, h.ID)) and not is_event:
            return record if h.as_text(request_id) == h.as_text(h.find(letter.headers, h.ID) or b"") else None
        return record if record.timestamp <= letter.timestamp + CLOCK_SKEW_MS else None

    async def _reader(self, topic: str) -> Reader:
        if topic not in self._readers:
            reader = open_reader(self._admin, self._config.kafka, topic)
            self._readers[topic] = await self._stack.enter_async_context(reader)
        return self._readers[topic]
