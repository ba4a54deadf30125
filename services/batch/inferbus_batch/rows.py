"""A job's output rows: the result record with its place in the input."""

import msgspec

from inferbus.payload import jsontext
from inferbus.runtime.clock import epoch_ms
from inferbus_batch.inputs.item import Item, Problem
from inferbus_schemas.result import Error, Result


class Rows:
    def __init__(self, name: str, batch_id: str) -> None:
        self._name = name
        self.batch_id = batch_id

    def answered(self, index: int, item: Item, result: bytes) -> bytes:
        place = {"index": index, "line": item.line, "batch_id": self.batch_id}
        # Only the slower encoder takes every string that a kept JSON field may hold.
        added = jsontext.dumps(place | {"keep": item.kept}) if item.kept else jsontext.encode(place)
        return b"%b,%b" % (result[:-1], added[1:])

    def refusal(self, request_id: str, item: Item, problem: Problem) -> bytes:
        """The result of a record that reached no model."""
        error, now_ms = Error(problem.code, f"line {item.line}: {problem.message}", "batch"), epoch_ms()
        return msgspec.json.encode(Result(request_id, "error", self._name, None, None, error, 0, now_ms, now_ms, []))
