"""Requests for the engine's pure parts."""

from inferbus.engine.decide.offsets import PartitionOffsets
from inferbus.engine.request import Attempt, Request
from inferbus.kafka.records import Record, TopicPartition
from inferbus.protocols.base import Query, Target

TARGET = Target("m", None, "predict")
AT = TopicPartition("t", 0)
PARTITION = PartitionOffsets(AT)


def make_record(offset, value=b"", *, at=AT, key=None, headers=(), timestamp=1):
    sizes = (-1 if part is None else len(part) for part in (key, value))
    return Record(*at, offset, timestamp, 0, key, value, None, *sizes, headers)


def make_attempt(number, *, group=None, size=1, partition=PARTITION, deadline_ms=None):
    query = Query(TARGET, b"x" * size, "application/json", group)
    return Attempt(Request(make_record(number), partition, b"%d" % number, 0), partition, query, deadline_ms)
