"""Asks for topics' ids, which tell a topic from an earlier one of the same name.

That takes version 10 of the Metadata request, which aiokafka lacks.
"""

from collections.abc import Iterable
from io import BytesIO
from typing import Any

from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.errors import for_code
from aiokafka.protocol.api import Request, RequestStruct, Response
from aiokafka.protocol.metadata import MetadataRequest_v1
from aiokafka.protocol.types import Boolean, CompactArray, CompactString, Int16, Int32, Schema, TaggedFields

from inferbus.kafka.errors import NO_SUCH_TOPIC
from inferbus.kafka.private import ask

_TEXT, _TAGS, _NODES = CompactString("utf-8"), ("tags", TaggedFields), CompactArray(Int32)
_NO_ID = bytes(16)


class _Uuid:
    def encode(self, value: bytes) -> bytes:
        return value

    def decode(self, data: BytesIO) -> bytes:
        return data.read(len(_NO_ID))


_PARTITIONS = CompactArray(
    *(("error", Int16), ("partition", Int32), ("leader", Int32), ("epoch", Int32)),
    *(("replicas", _NODES), ("in_sync", _NODES), ("offline", _NODES), _TAGS),
)
_TOPICS = CompactArray(
    *(("error", Int16), ("topic", _TEXT), ("id", _Uuid()), ("internal", Boolean)),
    *(("partitions", _PARTITIONS), ("rights", Int32), _TAGS),
)


class _Answer(Response):  # type: ignore[misc]
    API_KEY, API_VERSION = 3, 10
    SCHEMA = Schema(
        ("throttle_time_ms", Int32),
        ("brokers", CompactArray(("node_id", Int32), ("host", _TEXT), ("port", Int32), ("rack", _TEXT), _TAGS)),
        ("cluster_id", _TEXT),
        ("controller_id", Int32),
        ("topics", _TOPICS),
        ("rights", Int32),
        _TAGS,
    )


class _Question(RequestStruct):  # type: ignore[misc]
    API_KEY, API_VERSION, FLEXIBLE_VERSION, RESPONSE_TYPE = 3, 10, True, _Answer
    SCHEMA = Schema(
        ("topics", CompactArray(("id", _Uuid()), ("topic", _TEXT), _TAGS)),
        ("allow_auto_topic_creation", Boolean),
        ("include_cluster_rights", Boolean),
        ("include_topic_rights", Boolean),
        _TAGS,
    )


class _TopicIds(Request[MetadataRequest_v1 | _Question]):  # type: ignore[misc]
    """A broker older than 2.8 has no ids, and is asked about no topic."""

    API_KEY = 3

    def __init__(self, topics: Iterable[str]) -> None:
        self._topics = topics

    def build(self, version: Any) -> Any:
        if version is _Question:
            return _Question([(_NO_ID, topic, {}) for topic in self._topics], False, False, False, {})
        return version([])


async def topic_ids(admin: AIOKafkaAdminClient, topics: Iterable[str]) -> dict[str, str]:
    """Returns the id of each topic that exists and has one. Raises KafkaError if the broker cannot say yet."""
    ids = {}
    for code, topic, topic_id, *_ in (await ask(admin, _TopicIds(set(topics)))).topics:
        if topic_id != _NO_ID:
            ids[topic] = topic_id.hex()
        elif code and for_code(code) not in NO_SUCH_TOPIC:
            raise for_code(code)(topic)
    return ids
