"""Finds a request's own record, and shows it to an operator."""

from collections.abc import Iterable
from contextlib import suppress

import msgspec

from inferbus.config import Config
from inferbus.kafka.connect import Admin
from inferbus.kafka.probe import Probe
from inferbus.kafka.records import Record
from inferbus.payload.redact import CREDENTIAL_HEADERS
from inferbus.requester.history import Entry, Kind, kinds_of, newest, status_of, time_in
from inferbus.requester.lookup import State
from inferbus.requester.search import Search
from inferbus.step.formats.llm_engine import without_callback_secrets
from inferbus.step.formats.native import as_logged, passed_on
from inferbus_schemas import headers as h
from inferbus_schemas.hooks import LoggedRequest
from inferbus_schemas.result import Error


class Moment(msgspec.Struct):
    """One line of a request's history."""

    what: str  # sent, replayed, started, or a result's status
    at_ms: int
    error: Error | None = None


class _Ending(msgspec.Struct):
    arrival_ms: int = 0
    error: Error | None = None


async def find_request(
    admin: Admin, probe: Probe, config: Config, name: str, request_id: str, state: State
) -> Record | None:
    """Returns the request's own record or, if its topic no longer has that, its dead letter."""
    topics = config.topics(name)
    requests = {topic: kind for topic, kind in kinds_of(topics).items() if kind == "request"}
    letters: dict[str, Kind] = {topics.dead_letter: "request"}
    entry = newest(state.entries, "request")
    for kinds in (requests, letters):
        if not entry and state.status != "unknown":
            found = await Search(admin, probe, config.kafka, kinds).find(request_id, time_in(request_id))
            entry = newest(found, "request")
    record = entry and await probe.record_at(entry.position)
    return record if record and not h.find(record.headers, h.OMITTED) else None


def as_shown(request: Record) -> LoggedRequest:
    """Returns a request or a dead letter as JSON, without its credentials."""
    headers = passed_on(request.headers, CREDENTIAL_HEADERS)
    return as_logged(request.key, headers, without_callback_secrets(request.value))


def history_of(records: Iterable[tuple[Entry, Record | None]]) -> list[Moment]:
    """Takes an id's entries, oldest first, each result with its record. What is sent after a failure is `replayed`."""
    moments: list[Moment] = []
    for entry, result in records:
        failure = moments[-1] if moments and moments[-1].what in ("error", "dropped") else None
        if entry.kind == "request":
            moments.append(Moment("replayed" if failure else "sent", entry.at_ms))
        elif entry.kind == "started":
            moments.append(Moment("started", entry.at_ms))
        elif result:
            ending = _Ending()
            with suppress(msgspec.DecodeError, RecursionError):
                ending = msgspec.json.decode(result.value or b"", type=_Ending)
            if failure and ending.arrival_ms > failure.at_ms:  # a replay to a later stage has no request record
                moments.append(Moment("replayed", ending.arrival_ms))
            moments.append(Moment(status_of(result), entry.at_ms, ending.error))
    return moments
