"""Records as inferbus reads and writes them."""

import re
from typing import Any, NamedTuple, TypeVar

from aiokafka import TopicPartition as TopicPartition
from msgspec import Struct
from msgspec.structs import replace

from inferbus_schemas.headers import PAYLOAD, HeaderList, Headers

UNREADABLE = "inferbus-unreadable"  # on the stand-in for a record that could not be unpacked: why not

Checkpoint = tuple[int, str]  # an offset, and the metadata that is committed with it
LOG_APPEND_TIME = 1  # the `timestamp_type` of a record that the broker has stamped


class Record(Struct, gc=False):
    """Stands in for aiokafka's ConsumerRecord, with its fields in its order, at a fraction of its cost."""

    topic: str
    partition: int
    offset: int
    timestamp: int
    timestamp_type: int
    key: bytes | None
    value: bytes | None
    checksum: int | None
    serialized_key_size: int
    serialized_value_size: int
    headers: Headers


class Message(Struct, gc=False):
    """A record to write. With no `partition`, its key decides; with no key, any will do."""

    topic: str
    key: bytes | None
    value: bytes | None
    headers: HeaderList
    partition: int | None = None
    origin: Any = None  # the writer's caller finds its way back from an unwritten message by this


M = TypeVar("M", bound=Message)


class Position(NamedTuple):
    topic: str
    partition: int
    offset: int


def request_by_reference(request: M, reference: str) -> M:
    """Returns a request whose body has been put in the payload store. A null value would be a tombstone."""
    return replace(request, value=b"", headers=[*request.headers, (PAYLOAD, reference.encode())])


def size_of(record: Record) -> int:
    size = record.serialized_value_size + record.serialized_key_size + 2  # each is -1 for a null
    for name, value in record.headers:
        size += len(name) + len(value or b"") + 100  # with the objects that hold it
    return size


def position_of(record: Record) -> str:
    return f"{record.topic}-{record.partition}-{record.offset}"


def parse_position(text: str) -> Position | None:
    match = re.fullmatch(r"(.+)-([0-9]{1,9})-([0-9]{1,18})", text)
    return Position(match[1], int(match[2]), int(match[3])) if match else None


def without(headers: Headers, names: frozenset[str]) -> HeaderList:
    return [header for header in headers if header[0].lower() not in names]
