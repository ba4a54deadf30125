"""Which requests have been cancelled. A cancel is only for requests that arrived before it."""

import re
from collections.abc import Iterable, Sequence
from math import inf

from msgspec.structs import replace

from inferbus.engine.request import Failure, Request
from inferbus.kafka.records import Record, position_of
from inferbus_schemas import headers as h
from inferbus_schemas.control import JOB_CANCELLED, Cancel
from inferbus_schemas.result import ErrorCode

ALONE = Failure(ErrorCode.CANCELLED, "it was cancelled")
WITH_ITS_JOB = Failure(ErrorCode.CANCELLED, JOB_CANCELLED)

_OF_A_JOB = re.compile(r"(?s)(.+)-[0-9a-f]{12}-\d+")  # its batch id, its run's token and its index


class Cancels:
    def __init__(self, cancels: Iterable[Cancel]) -> None:
        in_order = sorted(cancels, key=lambda cancel: cancel.at_ms)
        self._ids = {each: cancel.at_ms for cancel in in_order for each in cancel.ids}
        self._jobs = {cancel.batch_id: cancel.at_ms for cancel in in_order if cancel.batch_id}
        self._latest_ms = in_order[-1].at_ms if in_order else -1

    def verdict(self, request: Request) -> Failure | None:
        if request.arrival_ms > self._latest_ms:
            return None
        if request.arrival_ms <= self._ids.get(request_id := h.as_text(request.id), -1):
            return ALONE
        job = self._jobs and _OF_A_JOB.fullmatch(request_id)
        return WITH_ITS_JOB if job and request.arrival_ms <= self._jobs.get(job[1], -1) else None


class WaitingCancels:
    """Finds which ids and jobs of some cancels still have a request, when it is shown every unfinished record."""

    def __init__(self, cancels: Sequence[Cancel], *, has_ids: bool) -> None:
        """Without `has_ids`, as in another system's dialect, any record from before a cancel may be its request."""
        self._has_ids = has_ids
        self._unseen_ids = {each for cancel in cancels for each in cancel.ids}
        self._unseen_jobs = {cancel.batch_id for cancel in cancels if cancel.batch_id}
        self._first_cancel_ms = min(cancel.at_ms for cancel in cancels)
        self._oldest_ms = inf

    @property
    def are_all_found(self) -> bool:
        return self._oldest_ms <= self._first_cancel_ms or not (self._unseen_ids or self._unseen_jobs)

    def note(self, record: Record) -> None:
        if not self._has_ids:
            arrival = h.find(record.headers, h.ARRIVAL)
            self._oldest_ms = min(self._oldest_ms, 0 if arrival else record.timestamp)
            return
        request_id = h.as_text(h.find(record.headers, h.ID) or b"")
        self._unseen_ids.discard(request_id)
        self._unseen_ids.discard(position_of(record))  # the id of an event, and of a request that brings none
        if job := self._unseen_jobs and _OF_A_JOB.fullmatch(request_id):
            self._unseen_jobs.discard(job[1])

    def rest_of(self, cancel: Cancel) -> Cancel | None:
        """Returns the part of the cancel that is still needed, if any."""
        if self._oldest_ms <= cancel.at_ms:
            return cancel
        ids = [each for each in cancel.ids if each not in self._unseen_ids]
        batch_id = None if cancel.batch_id in self._unseen_jobs else cancel.batch_id
        return replace(cancel, ids=ids, batch_id=batch_id) if ids or batch_id else None
