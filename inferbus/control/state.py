"""What a control topic says, once its records are folded together."""

import logging
import re
from collections.abc import Iterable
from typing import TypeVar

import msgspec

from inferbus.kafka.records import Message, Record, TopicPartition, position_of
from inferbus_schemas.control import Cancel, Entry, Layout, Loss, Pause, Problem, Rescore, Rescored, SavedCommit, Share

log = logging.getLogger(__name__)

PROBLEM_REPEAT = 5.0
PROBLEM_KEPT_MS = 30_000  # a replica that dies cannot take its problem back
ECHO_MS = 60_000  # a resume this soon after one that ended a pause is taken for its repeat
MAX_CANCELS = 10_000  # ids and batch jobs of one origin, whose requests have not ended

E = TypeVar("E", Pause, Cancel, Share, Layout, Problem, Loss, Rescore, Rescored)

_ENTRY, _SAVED_COMMIT = msgspec.json.Decoder(Entry), msgspec.json.Decoder(SavedCommit)
_COMMIT_KEY = re.compile(rb"problem/commit/[^/]+/[^/]+/\d+")


def message_for(topic: str, entry: Entry | SavedCommit, *, deletes: bool = False) -> Message:
    return Message(topic, entry.key.encode(), None if deletes else msgspec.json.encode(entry), [])


class ControlState:
    def __init__(self) -> None:
        self._entries: dict[bytes | None, Entry] = {}
        self._commits: dict[bytes | None, SavedCommit] = {}

    def apply(self, records: Iterable[Record]) -> list[Entry]:
        """Returns the commands and reports among the records. A malformed record is logged and skipped."""
        entries = []
        for record in records:
            if record.value is None:
                self._entries.pop(record.key, None)
                self._commits.pop(record.key, None)
                continue
            try:
                entry = _parse(record)
            except (ValueError, RecursionError) as error:
                log.warning("skipping the malformed control record %s: %.200s", position_of(record), error)
                continue
            if isinstance(entry, SavedCommit):
                self._commits[record.key] = entry
            else:
                self._entries[record.key] = entry
                entries.append(entry)
        return entries

    @property
    def pause(self) -> Pause | None:
        """Of the whole name."""
        return next((each for each in self.pauses if not each.queue), None)

    @property
    def pauses(self) -> list[Pause]:
        return [each for each in self._all(Pause) if each.paused]

    @property
    def shares(self) -> list[Share]:
        return [each for each in self._all(Share) if 0 <= each.percent <= 100]

    @property
    def layout(self) -> Layout | None:
        return next(iter(self._all(Layout)), None)

    @property
    def losses(self) -> list[Loss]:
        return self._all(Loss)

    @property
    def cancels(self) -> list[Cancel]:
        return self._all(Cancel)

    @property
    def rescore(self) -> Rescore | None:
        """The last that was ordered."""
        return next(iter(self._all(Rescore)), None)

    @property
    def running_rescore(self) -> Rescore | None:
        if not (order := self.rescore) or order.cancelled:
            return None
        heard = self.rescored(order)
        is_done = all((heard.get(n) or order.unbegun(n)).offset >= end for n, end in enumerate(order.ends))
        return None if is_done else order

    def rescored(self, order: Rescore) -> dict[int, Rescored]:
        return {each.partition: each for each in self._all(Rescored) if each.token == order.token}

    def saved_commit(self, group: str, at: TopicPartition) -> SavedCommit | None:
        return self._commits.get(f"problem/{SavedCommit.step_of(group, *at)}".encode())

    def room_for_cancels(self, origin: str) -> int:
        """Returns how many more ids that origin may cancel. Whoever writes a cancel asks first."""
        return max(0, MAX_CANCELS - sum(cancel.size for cancel in self.cancels if cancel.origin == origin))

    def add(self, entry: Entry) -> None:
        """Notes an entry that was written after the topic was read."""
        self._entries[entry.key.encode()] = entry

    def resumes(self, now_ms: int, *, ends_all: bool = False) -> list[Pause]:
        """Returns the records that resume the name. A queue's own pause is ended only with `ends_all`.

        A resume that ends a pause says nothing about the requests, since the model may still be broken.
        """
        if ended := [each.queue for each in self.pauses if ends_all or not each.queue]:
            return [Pause(False, now_ms, queue=queue) for queue in {None, *ended}]
        earlier = [each for each in self._all(Pause) if not (each.paused or each.blames_requests)]
        echoed = [each for each in earlier if now_ms < each.at_ms + ECHO_MS]
        return echoed or [Pause(False, now_ms, blames_requests=True)]

    def problems(self, now_ms: int) -> list[Problem]:
        return [each for each in self._all(Problem) if now_ms - each.at_ms < PROBLEM_KEPT_MS]

    def _all(self, kind: type[E]) -> list[E]:
        return [entry for entry in self._entries.values() if isinstance(entry, kind)]


def _parse(record: Record) -> Entry | SavedCommit:
    decoder = _SAVED_COMMIT if _COMMIT_KEY.fullmatch(record.key or b"") else _ENTRY
    entry: Entry | SavedCommit = decoder.decode(record.value or b"")
    if record.key != entry.key.encode():  # compaction goes by key, so it would be obeyed only for a while
        raise ValueError(f"its key must be {entry.key}")
    return entry
