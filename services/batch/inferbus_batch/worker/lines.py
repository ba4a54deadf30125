"""Checks a job's input file as a whole, and then makes an item of each line."""

from array import array
from collections.abc import Callable, Iterator

import numpy as np
from msgspec import Raw, Struct
from msgspec.json import Decoder

from inferbus.config import Topics
from inferbus.errors import InferbusError
from inferbus.jobs import endpoints
from inferbus.payload import jsontext
from inferbus_batch.inputs.file import InputFile, Lines
from inferbus_batch.inputs.item import Item, Problem
from inferbus_schemas.batches import LineError
from inferbus_schemas.result import ErrorCode

MAX_LINES = 5_000_000
MAX_LINE_BYTES = 32 * 2**20
MAX_ID_LENGTH = 1024
MOST_ERRORS = 100


class _Named(Struct, gc=False):
    model: str


class _Head(Struct, gc=False):
    custom_id: str
    url: str
    body: _Named
    method: str = "POST"


class _Line(Struct, gc=False):
    custom_id: str
    body: dict[str, Raw]


_HEAD, _LINE = Decoder(_Head), Decoder(_Line)
_DONE = Item(0, b"")


class Survey:
    """Finds what is wrong with a file, and holds eight bytes for each line."""

    def __init__(self, file: InputFile, endpoint: str, max_bytes: int) -> None:
        self._file, self._max_bytes = file, max_bytes
        self._urls = endpoint, endpoint.removeprefix("/v1")  # Azure has no /v1
        self._hashes = array("q")
        self.errors: list[LineError] = []
        self.model: str | None = None
        self.model_line = 0

    @property
    def total(self) -> int:
        return len(self._hashes)

    def steps(self) -> Iterator[None]:
        """Reads the file, and yields often, so that its caller can let other jobs run."""
        try:
            yield from self._check_lines()
        except InferbusError as error:
            if getattr(error.__context__, "errno", None):  # the disk's fault, and not the file's
                raise
            self._note("invalid_file", str(error))
        if not (self.total or self.errors):
            self._note("empty_file", "the file has no requests; give one on each line")
        self.errors = sorted(self.errors, key=lambda error: error.line or 0)[:MOST_ERRORS]

    def _check_lines(self) -> Iterator[None]:
        for lines in self._blocks():
            for number, text in lines:
                if head := self._checked(number, text):
                    self._hashes.append(hash(head.custom_id))
            if len(self.errors) >= MOST_ERRORS:
                return
            yield
        yield from self._find_repeats()

    def _blocks(self) -> Iterator[Lines]:
        size = 0
        for block in self._file.blocks():
            size += len(block.text or "") or sum(len(str(line)) + 1 for line in block.lines)
            if size > self._max_bytes or self.total > MAX_LINES:
                limits = f"{MAX_LINES:,} requests, or {self._max_bytes:,} bytes when unpacked"
                self._note("too_large", f"the file has more than {limits}; split it")
                return
            yield filter(_is_filled, enumerate(block.lines, block.first))

    def _checked(self, number: int, text: str | Problem) -> _Head | None:
        if isinstance(text, Problem):
            if text.code is ErrorCode.TOO_LARGE:
                self._note("too_large", f"the line is over {MAX_LINE_BYTES:,} bytes; shorten it", number)
            else:
                self._note("invalid_json_line", "the line is not UTF-8; save the file as that", number)
            return None
        try:
            head = jsontext.decode(text.encode(), _HEAD)
        except jsontext.WrongShape as error:
            self._note("invalid_request", f"give `custom_id`, `url`, and a `body` with `model`: {error}", number)
            return None
        except jsontext.NotJson as error:
            self._note("invalid_json_line", f"the line is not valid JSON: {error}", number)
            return None
        if self.model is None:
            self.model, self.model_line = head.body.model, number
        if head.body.model != self.model:
            words = f"a job is for one model, and line {self.model_line} names {self.model[:100]!r}"
            self._note("mismatched_model", f"{words}, not {head.body.model[:100]!r}", number, "body.model")
        elif head.url not in self._urls:
            self._note("invalid_url", f"`url` must be the job's endpoint, {self._urls[0]}", number, "url")
        elif head.method.upper() != "POST":
            self._note("invalid_method", "`method` must be POST", number, "method")
        elif not 0 < len(head.custom_id) <= MAX_ID_LENGTH:
            self._note("invalid_request", f"`custom_id` has 1 to {MAX_ID_LENGTH:,} characters", number, "custom_id")
        return head

    def _find_repeats(self) -> Iterator[None]:
        """Reads the file again if two hashes are the same, to compare the ids themselves."""
        hashes = np.frombuffer(self._hashes, np.int64)
        hashes.sort()
        suspects = set(np.unique(hashes[1:][hashes[1:] == hashes[:-1]])[:MOST_ERRORS].tolist())
        first_lines: dict[str, int] = {}
        for block in self._file.blocks() if suspects else ():
            for number, text in enumerate(block.lines, block.first):
                try:
                    custom_id = jsontext.decode(str(text).encode(), _HEAD).custom_id
                except jsontext.NotJson:
                    continue
                if hash(custom_id) in suspects and (first := first_lines.setdefault(custom_id, number)) != number:
                    words = f"line {first} has the `custom_id` {custom_id[:100]!r} too; give each line its own"
                    self._note("duplicate_custom_id", words, number, "custom_id")
            if len(self.errors) >= MOST_ERRORS:
                return
            yield

    def _note(self, code: str, message: str, line: int | None = None, param: str | None = None) -> None:
        self.errors.append(LineError(code, message, line, param))


def items_of(file: InputFile, endpoint: str, topics: Topics, is_done: Callable[[int], bool]) -> Iterator[Item]:
    """Yields an item for each request of a checked file. One that is done is not parsed."""
    for index, (number, text) in enumerate(filter(_is_filled, file.lines())):
        if is_done(index):
            yield _DONE
            continue
        line = jsontext.decode(str(text).encode(), _LINE)
        fields, kept = line.body, {"custom_id": line.custom_id}
        for name in ("model", "stream", "stream_options"):  # the forwarder fills in the name that its server knows
            fields.pop(name, None)
        if endpoints.fits(fields, endpoint):
            method = endpoints.mark(fields, endpoint, topics)
            yield Item(number, jsontext.encode(fields), kept, method=method)
        else:
            yield Item(number, Problem(f"a body for {endpoint} needs `{endpoints.ENDPOINTS[endpoint]}`"), kept)


def _is_filled(line: tuple[int, str | Problem]) -> bool:
    return type(line[1]) is not str or bool(line[1].strip())
