"""One record of the input, and the options that say how to read it."""

from dataclasses import dataclass
from typing import Any

from msgspec import Struct

from inferbus.payload import media
from inferbus_schemas.result import ErrorCode


class Problem(Struct, frozen=True):
    message: str
    code: ErrorCode = ErrorCode.INVALID_REQUEST
    is_of_expression: bool = False  # `--body` failed, though the record could be read


class Item(Struct, gc=False):
    line: int
    body: bytes | Problem
    kept: dict[str, Any] | None = None
    file: str | None = None  # only in a data set
    content_type: str = media.JSON
    method: str | None = None


@dataclass(frozen=True)
class ReadOptions:
    format: str | None = None
    columns: tuple[str, ...] = ()
    keep: tuple[str, ...] = ()
    shape: str | None = None  # as given with --as
    protocol: str | None = None  # the model's, where it is known
    input_name: str = "input-0"
    datatype: str | None = None
    delimiter: str | None = None
    decimal: str | None = None
    header: bool | None = None
    skip_lines: int = 0
    skip_footer: int | None = None
    quoting: bool | None = None
    text: tuple[str, ...] = ()
    numbers: tuple[str, ...] = ()
    body: str | None = None
    typed: bool = False
    score_subtotals: bool = False
    name: str | None = None  # of the model or pipeline
