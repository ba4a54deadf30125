"""Requests for the engine's pure parts."""

from types import SimpleNamespace

from inferbus.engine.decide.offsets import PartitionOffsets
from inferbus.engine.request import Request
from inferbus.protocols.base import Query, Target

TARGET = Target("m", None, "predict")


def make_request(number, *, group=None, size=1, key=None, ledger=None, deadline_ms=None):
    record = SimpleNamespace(offset=number, key=key)
    query = Query(TARGET, b"x" * size, "application/json", group)
    return Request(record, ledger or PartitionOffsets(0), b"%d" % number, 0, query, deadline_ms)
