"""OffsetFetch version 7, which aiokafka lacks. It is the first that can ask for stable offsets.

Without that, a coordinator answers from what its replicas have confirmed. Just after a restart of the brokers this
can be seconds older than a commit that was acknowledged.
"""

from typing import Any

from aiokafka.protocol.api import Request, RequestStruct, Response
from aiokafka.protocol.commit import OffsetFetchRequest_v3
from aiokafka.protocol.types import Boolean, CompactArray, CompactString, Int16, Int32, Int64, Schema, TaggedFields

_TEXT, _TAGS = CompactString("utf-8"), ("tags", TaggedFields)
_PARTITIONS = CompactArray(
    ("partition", Int32), ("offset", Int64), ("epoch", Int32), ("metadata", _TEXT), ("error_code", Int16), _TAGS
)


class _Answer(Response):  # type: ignore[misc]
    API_KEY, API_VERSION = 9, 7
    SCHEMA = Schema(
        ("throttle_time_ms", Int32),
        ("topics", CompactArray(("topic", _TEXT), ("partitions", _PARTITIONS), _TAGS)),
        ("error_code", Int16),
        _TAGS,
    )


class _Question(RequestStruct):  # type: ignore[misc]
    API_KEY, API_VERSION, FLEXIBLE_VERSION, RESPONSE_TYPE = 9, 7, True, _Answer
    SCHEMA = Schema(
        ("group", _TEXT),
        ("topics", CompactArray(("topic", _TEXT), ("partitions", CompactArray(Int32)), _TAGS)),
        ("require_stable", Boolean),
        _TAGS,
    )


class StableOffsetFetch(Request[OffsetFetchRequest_v3 | _Question]):  # type: ignore[misc]
    """A broker older than 2.5 is asked in the old way."""

    API_KEY = 9

    def __init__(self, group: str, topics: list[tuple[str, list[int]]]) -> None:
        self._group = group
        self._topics = topics

    def build(self, version: Any) -> Any:
        if version is _Question:
            return _Question(self._group, [(*topic, {}) for topic in self._topics], True, {})
        return version(self._group, self._topics)
