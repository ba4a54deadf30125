"""Sends the rows of one call as one request, for a job whose model is its own function. No I/O.

Kafka and the forwarder then do once for a call what they would do for each row. A block that does not succeed
decides nothing: its rows are sent again one by one, and get their outcomes in the usual way.
"""

from collections.abc import Iterable
from typing import NamedTuple

import msgspec
from msgspec import Raw

from inferbus.config import ModelSettings
from inferbus.kafka.records import Message, Record
from inferbus.payload import jsontext, media
from inferbus_schemas import headers as h
from inferbus_schemas.result import Timing

MAX_BYTES = 2**18
CALLS_A_WORKER = 4  # a block is a full batch already, so it gains nothing by waiting for a free worker
USUAL_FAILURES = 2  # beyond these, blocks are made only while nine in ten succeed

# Settings that mean the same for a block as for its rows. With any other, each row is a request.
_HARMLESS = {
    *("function", "mlflow", "protocol", "options", "workers", "max_worker_memory", "concurrency"),
    *("max_batch", "max_batch_bytes", "max_wait", "max_reply_bytes", "timeout", "retry"),
}
_GAP = Raw(b"\0")  # which JSON text cannot hold
_TIMINGS = msgspec.json.Decoder(list[Timing])


class BlockSize(NamedTuple):
    rows: int
    most_bytes: int


class Block(NamedTuple):
    id: bytes
    indexes: list[int]


def block_size_for(model: ModelSettings) -> BlockSize | None:
    """Returns the size of the blocks that a job may send to its own forwarder, if it may send any."""
    usual = ModelSettings.model_validate({"function": "any:function"})
    is_plain = model.model_dump(exclude=_HARMLESS) == usual.model_dump(exclude=_HARMLESS)
    if is_plain and (model.function or model.mlflow) and model.max_batch > 1:
        return BlockSize(model.max_batch, min(MAX_BYTES, model.max_batch_bytes))
    return None


class Blocks:
    def __init__(self, size: BlockSize, id_prefix: bytes) -> None:
        self.size = size
        self._id_prefix = id_prefix
        self._quoted_id = jsontext.encode(id_prefix.decode())[:-1].replace(b"%", b"%%") + b'%d"'
        self._in_flight: dict[bytes | None, Block] = {}
        self._good = self._bad = 0

    @property
    def pay(self) -> bool:
        """Says whether enough of them succeed, since the rows of one that fails are called twice."""
        return self._bad <= USUAL_FAILURES + self._good // 10

    def pack(self, topic: str, indexes: list[int], bodies: list[bytes]) -> tuple[list[Message], list[int]]:
        """Returns the requests of full blocks, and the indexes of the rows that are in none."""
        messages, left = [], []
        for start in range(0, len(indexes), self.size.rows):
            some = slice(start, start + self.size.rows)
            block = Block(b"%bblock-%d" % (self._id_prefix, indexes[start]), indexes[some])
            body = b"[%b]" % b",".join(bodies[some])
            if len(block.indexes) < self.size.rows or len(body) > self.size.most_bytes:
                left += block.indexes
                continue
            self._in_flight[block.id] = block
            headers: h.HeaderList = [(h.ID, block.id), (h.CONTENT_TYPE, media.BLOCK.encode())]
            messages.append(Message(topic, None, body, headers, None, block))
        return messages, left

    def give_up(self, block: Block) -> list[int]:
        """Returns the indexes of its rows."""
        self._in_flight.pop(block.id, None)
        self._bad += 1
        return block.indexes

    def unpack(self, records: Iterable[Record]) -> tuple[dict[int, bytes], list[int]]:
        """Returns a result for each row that those records answer, by index, and the rows whose blocks have failed."""
        results: dict[int, bytes] = {}
        failed: list[int] = []
        for record in records:
            if block := self._in_flight.pop(h.find(record.headers, h.ID), None):
                if own := self._results_in(record.value or b"", block.indexes):
                    results.update(zip(block.indexes, own, strict=True))
                    self._good += 1
                else:
                    failed += self.give_up(block)
        return results, failed

    def _results_in(self, result: bytes, indexes: list[int]) -> list[bytes] | None:
        fields = jsontext.decode(result, jsontext.OBJECT)
        if not (output := jsontext.unmask(bytes(fields["output"]))).startswith(b"["):
            return None
        timings = _TIMINGS.decode(fields["timings"])
        timings[0].batch_size = len(indexes)
        start, middle, end = jsontext.encode(fields | {"id": _GAP, "output": _GAP, "timings": timings}).split(b"\0")
        quoted_id, outputs = self._quoted_id, jsontext.items(output)
        return [b"".join((start, quoted_id % n, middle, each, end)) for n, each in zip(indexes, outputs, strict=True)]
