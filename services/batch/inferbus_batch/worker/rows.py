"""The lines of a job's output file and error file, as OpenAI writes them."""

from time import time

from msgspec import Raw, Struct
from msgspec.json import Decoder

from inferbus.payload import jsontext
from inferbus_batch.inputs.item import Item
from inferbus_batch.rows import Rows
from inferbus_schemas.batches import Order, Stop
from inferbus_schemas.control import JOB_CANCELLED
from inferbus_schemas.result import Error, ErrorCode, Usage

EXPIRY_MARGIN = 60.0  # a stage may drop a request a little before its deadline
_STOPS = {"expired": "the job's completion window ended before this request was served", "cancelled": JOB_CANCELLED}


class _Outcome(Struct, gc=False):
    id: str
    output: Raw
    error: Error | None
    usage: Usage | None = None


_OUTCOME = Decoder(_Outcome)


class FileRows(Rows):
    """It also adds up the usage, and notes in `stop` when a result shows that the job has been stopped."""

    def __init__(self, name: str, order: Order, usage: Usage, stop: Stop | None) -> None:
        super().__init__(name, order.id)
        self._expires_at = order.expires_at
        self.usage, self.stop = usage, stop

    def answered(self, index: int, item: Item, result: bytes) -> bytes:
        outcome = jsontext.decode(result, _OUTCOME)
        self.usage = self.usage.plus(outcome.usage)
        response = {"status_code": 200, "request_id": outcome.id, "body": outcome.output}
        if error := outcome.error:
            if stop := self._stop_in(error):
                self.stop = self.stop or stop
                return self.unserved(index, item)
            kind = "server_error" if error.status_for_caller >= 500 else "invalid_request_error"
            body = {"error": {"message": error.message, "type": kind, "param": None, "code": error.code}}
            response |= {"status_code": error.status_for_caller, "body": body}
        return self._line(index, item, response, None)

    def unserved(self, index: int, item: Item) -> bytes:
        """Returns the line of a request that the job's stop has left with no answer."""
        return self._line(index, item, None, {"code": f"batch_{self.stop}", "message": _STOPS[self.stop or ""]})

    def _stop_in(self, error: Error) -> Stop | None:
        if (error.code, error.message) == (ErrorCode.CANCELLED, JOB_CANCELLED):
            return "cancelled"
        is_late = error.code == ErrorCode.DEADLINE_EXCEEDED and time() > self._expires_at - EXPIRY_MARGIN
        return "expired" if is_late else None

    def _line(self, index: int, item: Item, response: object, error: object) -> bytes:
        line_id = f"batch_req_{self.batch_id.removeprefix('batch_')}_{index}"
        return jsontext.encode({"id": line_id, **(item.kept or {}), "response": response, "error": error})
