"""Asks for the name of every topic. Kafka sends each one's partitions too, which take ten times as long to decode."""

from io import SEEK_CUR, BytesIO
from typing import Any

from aiokafka.protocol.api import Request, RequestStruct, Response
from aiokafka.protocol.metadata import MetadataRequest_v1
from aiokafka.protocol.types import Array, Boolean, Int16, Int32, Schema, String

_TEXT = String("utf-8")
_ERROR_NUMBER_AND_LEADER_BYTES, _NODE_BYTES = 10, 4


class _SkippedPartitions:
    def decode(self, data: BytesIO) -> None:
        for _ in range(Int32.decode(data)):
            data.seek(_ERROR_NUMBER_AND_LEADER_BYTES, SEEK_CUR)
            data.seek(_NODE_BYTES * Int32.decode(data), SEEK_CUR)  # the replicas
            data.seek(_NODE_BYTES * Int32.decode(data), SEEK_CUR)  # those in sync


class _Answer(Response):  # type: ignore[misc]
    API_KEY, API_VERSION = 3, 4
    SCHEMA = Schema(
        ("throttle_time_ms", Int32),
        ("brokers", Array(("node_id", Int32), ("host", _TEXT), ("port", Int32), ("rack", _TEXT))),
        ("cluster_id", _TEXT),
        ("controller_id", Int32),
        ("topics", Array(("error", Int16), ("topic", _TEXT), ("internal", Boolean), ("rest", _SkippedPartitions()))),
    )


class _Question(RequestStruct):  # type: ignore[misc]
    API_KEY, API_VERSION, RESPONSE_TYPE = 3, 4, _Answer
    SCHEMA = Schema(("topics", Array(_TEXT)), ("allow_auto_topic_creation", Boolean))


class TopicNames(Request[MetadataRequest_v1 | _Question]):  # type: ignore[misc]
    """A broker older than 1.0 is asked in the old way."""

    API_KEY = 3

    def build(self, version: Any) -> Any:
        return _Question(None, False) if version is _Question else version(None)
