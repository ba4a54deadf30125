"""Which requests have been cancelled. A cancel is only for requests that arrived before it."""

import re
from collections.abc import Iterable

from inferbus.engine.request import Failure, Request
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
