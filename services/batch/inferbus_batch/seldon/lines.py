"""The requests that seldon-batch-processor makes of its lines, and the lines that it writes."""

import base64
import json
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, pairwise
from typing import Any

from inferbus.payload import jsontext
from inferbus_batch.inputs.file import Lines
from inferbus_batch.inputs.item import Item, Problem
from inferbus_batch.rows import Rows

_TF_TYPES = {"i": "DT_INT64", "f": "DT_DOUBLE", "b": "DT_BOOL"}


def _as_double(digits: str) -> float | int:
    """Returns a number as a float, as the original's models see it, unless that would round it."""
    return float(digits) if len(digits) < 16 else int(digits)


_DOUBLES = json.JSONDecoder(parse_int=_as_double)
_ENCODER = json.JSONEncoder()


@dataclass
class Requests:
    batch_id: str
    data_type: str
    payload_type: str
    method: str
    batch_size: int
    _last = -1  # the last line's index, once it has been reached

    @cached_property
    def _stem(self) -> str:
        return str(uuid.uuid4())[:24]

    def tags(self, index: int) -> dict[str, Any]:
        """An instance id is a UUID for the call, with the line's place in it if calls hold several."""
        call, place = divmod(index, self.batch_size)
        instance = f"{self._stem}{call:012x}" + (f"-item-{place}" if self._shares_a_call(index) else "")
        return {"batch_id": self.batch_id, "batch_instance_id": instance, "batch_index": index}

    def items(self, lines: Lines) -> Iterator[Item]:
        filled = ((line, text) for line, text in lines if isinstance(text, Problem) or text.strip())
        for index, (entry, following) in enumerate(pairwise(chain(filled, [None]))):
            assert entry
            line, text = entry
            if following is None:
                self._last = index
            if isinstance(text, Problem):
                yield Item(line, text)
                continue
            try:
                message, own_tags = self._message(index, text)
                yield Item(line, _ENCODER.encode(message).encode(), own_tags)
            except (ValueError, RecursionError) as error:
                yield Item(line, Problem(str(error)))

    def _shares_a_call(self, index: int) -> bool:
        return self.batch_size > 1 and not (index == self._last and index % self.batch_size == 0)

    def _message(self, index: int, text: str) -> tuple[Any, dict[str, Any] | None]:
        # Lines merge only if their tags agree, so in a mini-batch each line's own are added to its answer.
        tags = {"batch_id": self.batch_id} if self._shares_a_call(index) else self.tags(index)
        if self.data_type == "raw":
            return self._raw(json.loads(text), tags)
        value = json.loads(text) if self.payload_type == "tftensor" else _DOUBLES.decode(text)
        if self.data_type == "json":
            return {"jsonData": value}, None
        if self.data_type == "str" and not isinstance(value, str):
            raise ValueError("with --data-type str, a line is a JSON string")
        payload = {"strData": value} if self.data_type == "str" else {"data": {self.payload_type: self._data(value)}}
        return {"meta": {"tags": tags}, **payload}, None

    def _raw(self, message: Any, tags: dict[str, Any]) -> tuple[Any, dict[str, Any] | None]:
        meta = message.get("meta", {}) if isinstance(message, dict) else None
        if not isinstance(meta, dict) or not isinstance(own := meta.get("tags", {}), dict):
            raise ValueError("with --data-type raw, a line is a Seldon message")
        if self.method == "feedback":
            return message, None
        return message | {"meta": meta | {"tags": own | tags if "batch_index" in tags else tags}}, own

    def _data(self, value: Any) -> Any:
        if not isinstance(value, list):
            raise ValueError("with --data-type data, a line is a JSON array")
        if self.payload_type == "ndarray":
            return value
        import numpy as np  # slow to import

        array = np.array(value)
        if array.dtype.kind not in _TF_TYPES:
            raise ValueError(f"a {self.payload_type} holds numbers; for text, use --payload-type ndarray")
        if self.payload_type == "tensor":
            return {"shape": array.shape, "values": array.astype(float).ravel().tolist()}
        shape, content = {"dim": [{"size": str(size)} for size in array.shape]}, base64.b64encode(array.tobytes())
        return {"dtype": _TF_TYPES[array.dtype.kind], "tensorShape": shape, "tensorContent": content.decode()}


class SeldonRows(Rows):
    def __init__(self, requests: Requests) -> None:
        super().__init__("seldon", requests.batch_id)
        self._requests = requests

    def answered(self, index: int, item: Item, result: bytes) -> bytes:
        outcome, tags = jsontext.loads(result), self._requests.tags(index)
        reply, error = outcome["output"], outcome["error"]
        if error or not isinstance(reply, dict):
            status = {"info": "FAILURE", "reason": error["message"] if error else str(reply), "status": 1}
            reply = {"status": status, "meta": {"tags": tags} if self._requests.method == "feedback" else tags}
        else:
            meta = reply["meta"] = reply.get("meta") or {}
            meta["tags"] = (item.kept or {}) | (meta.get("tags") or {}) | tags
        return _ENCODER.encode(reply).encode()
