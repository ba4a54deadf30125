"""A job's output rows: the result record with its place in the input, or a line of OpenAI's batch output."""

import msgspec
from msgspec import Raw

from inferbus.payload import jsontext
from inferbus.runtime.clock import epoch_ms
from inferbus_batch.inputs.item import Item, Problem
from inferbus_schemas.result import Error, Result


class Rows:
    def __init__(self, name: str, batch_id: str) -> None:
        self._name = name
        self.batch_id = batch_id
        self._batch_id = jsontext.encode(batch_id)

    def answered(self, index: int, item: Item, result: bytes) -> bytes:
        # Only the slower encoder takes every string that a kept JSON field may hold.
        more = b',"keep":' + jsontext.dumps(item.kept) if item.kept else b""
        if item.file:
            more += b',"file":' + jsontext.dumps(item.file)
        return b'%b,"index":%d,"line":%d,"batch_id":%b%b}' % (result[:-1], index, item.line, self._batch_id, more)

    def refusal(self, request_id: str, item: Item, problem: Problem) -> bytes:
        """Returns the result of a record that reached no model."""
        error, now_ms = Error(problem.code, f"line {item.line}: {problem.message}", "batch"), epoch_ms()
        return msgspec.json.encode(Result(request_id, "error", self._name, None, None, error, 0, now_ms, now_ms, []))


class _Outcome(msgspec.Struct):
    id: str
    output: Raw
    error: Error | None


_OUTCOME = msgspec.json.Decoder(_Outcome)


class OpenAiRows(Rows):
    """As vLLM's `run_batch` writes them: a failure has a `response` with its status too."""

    def answered(self, index: int, item: Item, result: bytes) -> bytes:
        outcome = jsontext.decode(result, _OUTCOME)
        status = error.status_for_caller if (error := outcome.error) else 200
        line = {
            "id": f"batch_req_{outcome.id}",
            "custom_id": Raw(jsontext.dumps((item.kept or {}).get("custom_id", ""))),
            "response": {"status_code": status, "request_id": outcome.id, "body": outcome.output},
            "error": error and {"code": error.code, "message": error.message},
        }
        return jsontext.encode(line)
