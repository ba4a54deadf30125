"""The one rule for how far an id has got, which `result`, the client, the gateway and the console all follow.

1. Its newest result counts, unless the id has been sent again since.
2. Otherwise it is `pending` or `started`, for as long as some step may still hold its request.
3. After that it is `expired`, if anything shows that it was sent, and otherwise `unknown`.
"""

from contextlib import suppress
from fnmatch import fnmatchcase
from typing import Literal, NamedTuple

from inferbus.config import Config, Topics
from inferbus.config.values import is_name
from inferbus.kafka.connect import Admin
from inferbus.kafka.errors import FORBIDDEN, MAY_NOT_USE_TOPIC
from inferbus.kafka.probe import Probe
from inferbus.kafka.records import Position, Record, TopicPartition, parse_position
from inferbus.kafka.topics import existing_partitions
from inferbus.requester.history import (
    CLOCK_SKEW_MS,
    Entry,
    History,
    answers,
    entry_of,
    has_started,
    kinds_of,
    newest,
    status_of,
    time_in,
)
from inferbus.requester.progress import Progress
from inferbus.requester.records import as_spelled, id_of
from inferbus.requester.search import Search
from inferbus.runtime.clock import epoch_ms
from inferbus_schemas import headers as h

Status = Literal["pending", "started", "ok", "error", "dropped", "expired", "unknown"]


class State(NamedTuple):
    status: Status
    result: Record | None = None
    entries: tuple[Entry, ...] = ()  # the id's records that were found

    @property
    def is_waiting(self) -> bool:
        return self.status in ("pending", "started")


class _Origin(NamedTuple):
    """What an id says of itself."""

    sent_ms: int | None = None
    request: Entry | None = None  # the record that it names
    is_deleted: bool = False  # Kafka no longer has that record
    is_hidden: bool = False  # this user may not read that record


class Lookup:
    """Looks up the ids of one name."""

    def __init__(self, admin: Admin, probe: Probe, config: Config, topics: Topics) -> None:
        self._admin, self._probe, self._kafka = admin, probe, config.kafka
        self._topics = topics
        self._progress = Progress(admin, probe, config.kafka, topics)

    async def state(self, request_id: str, history: History) -> State:
        origin = await self._origin_of(request_id)
        state = await self._state_in(await history.find(request_id, origin.sent_ms), request_id, origin)
        if state.result or origin.is_hidden or not history.has_requests:
            return state
        request = newest(state.entries, "request")
        try:
            if request and await self._progress.holds(request, request_id, self._topic_of_result(request)):
                return state
            if not request and (hops := await self._progress.hops_of(request_id, origin.sent_ms)):
                return state._replace(entries=(*state.entries, *hops))
        except (MAY_NOT_USE_TOPIC, *FORBIDDEN):
            if request:
                return state
        # Its result may have been written since the first look.
        state = await self._state_in(await history.find_again(request_id), request_id, origin, ended=request)
        if state.result or newest(state.entries, "request") != request:
            return state
        was_sent = state.entries or origin.is_deleted or await self._is_before_retention(origin.sent_ms)
        return state._replace(status="expired" if was_sent else "unknown")

    async def _state_in(
        self, found: list[Entry], request_id: str, origin: _Origin, ended: Entry | None = None
    ) -> State:
        """Returns the newest result, if it is the newest request's. `ended` is a request that is known to be over."""
        entries = [*found, origin.request] if origin.request else found
        request = newest(entries, "request")
        topic = self._topic_of_result(request) if request else self._topics.results
        if request and topic and topic != self._topics.results:
            with suppress(MAY_NOT_USE_TOPIC):
                replies = Search(self._admin, self._probe, self._kafka, {topic: "result"})
                await replies.find(request_id, request.at_ms)
                entries = [*entries, *await replies.find_again(request_id)]
        last = newest(entries, "result")
        if last and (result := await self._probe.record_at(last.position)) and id_of(result) == request_id:
            # A request that is over has had its result, so one that only seems to be older is that one.
            is_skewed = request and request == ended and topic and last.at_ms >= request.at_ms - CLOCK_SKEW_MS
            if is_skewed or answers(result, request):
                return State(status_of(result), result, tuple(entries))
        return State("started" if has_started(entries) else "pending", None, tuple(entries))

    def _topic_of_result(self, request: Entry) -> str | None:
        """Returns where the request's result is due. An event under `results: failures` may have none."""
        topics = self._topics
        if request.is_event:
            return topics.results if topics.has_all_results else None
        reply_to = h.as_text(request.reply_to or b"").strip()
        if reply_to in (*topics.all, topics.source) or not is_name(reply_to):
            return topics.results
        return reply_to if any(fnmatchcase(reply_to, each) for each in topics.replies) else topics.results

    async def _origin_of(self, request_id: str) -> _Origin:
        """An event's id is its position, and so is that of a request which brought none."""
        topics, position = self._topics, parse_position(request_id)
        if not position or position.topic not in (*topics.of_queues(topics.requests), topics.source):
            return _Origin(time_in(request_id))
        try:
            return await self._origin_at(position, request_id)
        except MAY_NOT_USE_TOPIC:
            return _Origin(is_hidden=True)

    async def _origin_at(self, position: Position, request_id: str) -> _Origin:
        at = TopicPartition(position.topic, position.partition)
        if at not in await existing_partitions(self._admin, [at.topic]):
            return _Origin()
        if not (record := await self._probe.record_at(position)):
            return _Origin(is_deleted=position.offset < (await self._probe.high_watermarks([at]))[at])
        if at.topic == self._topics.source:  # whose headers mean nothing to us
            return _Origin(record.timestamp, Entry(position, record.timestamp, "request", is_event=True))
        return _Origin(record.timestamp, entry_of(record, "request")) if id_of(record) == request_id else _Origin()

    async def _is_before_retention(self, sent_ms: int | None) -> bool:
        return sent_ms is not None and sent_ms <= await self._progress.requests_deleted_until()


async def look_up(
    admin: Admin, probe: Probe, config: Config, name: str, request_id: str, since: float | None = None
) -> State:
    """Looks up one id by searching the topics. One that does not hold its time is sought `since` seconds back."""
    topics = config.topics(name)
    kinds = kinds_of(topics)
    if not config.knows(name):  # so its queues are not known either
        kinds |= {topic: "request" for topic in await admin.list_topics() if topic.startswith(f"{topics.requests}.")}
    oldest_ms = 0 if since is None else epoch_ms() - round(since * 1000)
    search = Search(admin, probe, config.kafka, kinds, oldest_ms)
    return await Lookup(admin, probe, config, topics).state(as_spelled(request_id), search)
