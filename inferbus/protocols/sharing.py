"""Decides whether the fields of a merged reply, other than its rows, may be copied to every request. No I/O.

Such a field may be about one request, as `"echo": "customer 0"` is, or about the call, as `"rows": 4` is. So it is
copied only if requests that were sent singly, and differ from each other, have all got that very value.
"""

import re
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field

from inferbus.payload import jsontext
from inferbus.protocols.base import NotYetShared, Query, is_shared, not_shared

WITNESSES = 8  # different requests that must agree
FORGIVEN_AFTER = 1000  # replies that agree after one that differed, as when a new version has been loaded
MAX_GROUPS = 1000

_STRING = re.compile(jsontext.STRING + rb"(\s*:)?")


@dataclass(slots=True)
class _Seen:
    """What the single requests of one group have got."""

    fields: dict[str, int]  # of the last one, with a hash of each value
    bodies: set[int] = field(default_factory=set)  # hashes
    varying: dict[str, int] = field(default_factory=dict)  # with the replies that must yet agree


class Sharing:
    def __init__(self, shared_fields: Collection[str]) -> None:
        self._shared_fields = shared_fields
        self._groups: dict[Hashable, _Seen] = {}

    def forget(self) -> None:
        self._groups.clear()

    def hear_single(self, query: Query, given: Mapping[str, bytes]) -> None:
        """Learns from the other fields of the reply to a request that went alone."""
        fields = self._hashes(given)
        if query.group not in self._groups:
            if len(self._groups) >= MAX_GROUPS:
                del self._groups[next(iter(self._groups))]
            self._groups[query.group] = _Seen(fields)
        seen = self._groups[query.group]
        if seen.varying:
            seen.varying = {name: left - 1 for name, left in seen.varying.items() if left > 1}
        if fields != seen.fields:
            seen.varying |= dict.fromkeys(_differences(fields, seen.fields), FORGIVEN_AFTER)
            seen.fields = fields
        if len(seen.bodies) < WITNESSES:
            seen.bodies.add(hash(query.body))

    def check_before_call(self, queries: Sequence[Query]) -> None:
        """Raises Unsplittable if the reply would be refused, which spares the model a call."""
        if seen := self._groups.get(queries[0].group):
            _check(seen.fields, seen, queries)

    def check_merged(self, queries: Sequence[Query], given: Mapping[str, bytes]) -> None:
        """Raises Unsplittable unless each request would have got these other fields by itself."""
        fields = self._hashes(given)
        if seen := self._groups.get(queries[0].group):
            _check(fields, seen, queries)
        elif fields:
            raise NotYetShared
        for name in fields:  # the single requests may all have been one caller's
            for text in (match[0] for match in _STRING.finditer(given[name]) if not match[1] and len(match[0]) > 2):
                if 0 < sum(_holds(query.body, text) for query in queries) < len(queries):
                    raise not_shared(name, "repeats a part of one request")

    def _hashes(self, fields: Mapping[str, bytes]) -> dict[str, int]:
        return {name: hash(value) for name, value in fields.items() if not is_shared(name, self._shared_fields)}


def _check(fields: dict[str, int], seen: _Seen, queries: Sequence[Query]) -> None:
    if varying := seen.varying.keys() & (fields.keys() | seen.fields.keys()):
        raise not_shared(min(varying), "differs between requests")
    if differing := _differences(fields, seen.fields):
        raise not_shared(min(differing), "is not what a single request gets")
    if fields and len(seen.bodies) < WITNESSES and not all(hash(query.body) in seen.bodies for query in queries):
        raise NotYetShared


def _holds(body: bytes, text: bytes) -> bool:
    """Says whether a request has that JSON string. A V2 request for gRPC has it after its length."""
    bare = text[1:-1]
    return text in body or len(bare).to_bytes(4, "little") + bare in body


def _differences(one: dict[str, int], other: dict[str, int]) -> set[str]:
    return {name for name, _ in one.items() ^ other.items()}
