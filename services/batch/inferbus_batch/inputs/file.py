"""One file of the input, which can be read more than once: unpacked, decoded, and in bounded lines."""

import codecs
import gzip
import io
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import chain
from typing import IO, Any, NamedTuple, cast

from inferbus.errors import InferbusError
from inferbus.payload import redact, textfile
from inferbus.payload.compression import zstd
from inferbus_batch.inputs.item import Problem
from inferbus_schemas.result import ErrorCode

Lines = Iterator[tuple[int, str | Problem]]

BLOCK = 2**16  # characters
_UNREADABLE = "\udc80"  # no text holds a lone surrogate, so one marks bytes that did not decode

codecs.register_error("inferbus-mark", lambda error: (_UNREADABLE, cast(UnicodeDecodeError, error).end))


class LineBlock(NamedTuple):
    first: int  # the number of its first line
    lines: list[str | Problem]
    text: str | None  # the same lines in one string, unless one of them needed care


@dataclass(slots=True)
class InputFile:
    storage: Any  # an fsspec file system
    path: str
    name: str
    size: int
    given_encoding: str | None
    max_record_bytes: int
    is_part: bool = False  # of a data set
    folder_values: tuple[tuple[str, int | str | None], ...] = ()  # from folders such as day=2026-01-02
    encoding: str = "utf-8"  # known once it has been read as text

    @property
    def label(self) -> str | None:
        """What a row calls its file."""
        return self.name if self.is_part else None

    @contextmanager
    def raw(self) -> Iterator[IO[bytes]]:
        try:
            with self.storage.open(self.path, "rb", block_size=8 * 2**20) as stream:
                yield stream
        except InferbusError:
            raise
        except Exception as error:  # each storage and compression library has errors of its own
            doubt = "" if isinstance(error, OSError) and error.errno else ", which may be damaged or cut short"
            raise InferbusError(redact.urls(f"cannot read {self.name}{doubt}: {error}")) from None

    @contextmanager
    def text(self) -> Iterator[IO[str]]:
        with self.raw() as raw, ExitStack() as stack:
            stream, head = raw, _head(raw)
            if head.startswith(b"\x1f\x8b"):
                stream = cast(IO[bytes], stack.enter_context(gzip.GzipFile(fileobj=raw)))
            elif head == b"\x28\xb5\x2f\xfd":
                stream = cast(IO[bytes], stack.enter_context(zstd.ZstdFile(raw)))
            self.encoding = textfile.encoding_of(_head(stream), self.given_encoding)
            yield io.TextIOWrapper(stream, textfile.codec_for(self.encoding), "inferbus-mark")

    def opening(self) -> str:
        with self.text() as text:
            return text.read(2**20)

    def lines(self) -> Lines:
        """Returns the file's lines, without their line ends."""
        return chain.from_iterable(enumerate(block.lines, block.first) for block in self.blocks())

    def blocks(self) -> Iterator[LineBlock]:
        """Yields the lines in blocks. An over-long line is passed over in pieces, and never held."""
        limit, first = self.max_record_bytes, 1
        with self.text() as stream:
            while text := stream.read(BLOCK):
                if not text.endswith("\n"):
                    text += (rest := stream.readline(limit + 1))
                    while rest and not rest.endswith("\n"):
                        rest = stream.readline(2**20)
                lines = (text := text.removesuffix("\n")).split("\n")
                if _UNREADABLE in text or "\ufeff" in text or (len(text) > limit and max(map(len, lines)) > limit):
                    yield LineBlock(first, [self.checked(line, len(line)) for line in lines], None)
                else:
                    yield LineBlock(first, cast(list[str | Problem], lines), text)
                first += len(lines)

    def checked(self, text: str, size: int) -> str | Problem:
        if size > self.max_record_bytes:
            return self.too_long()
        if _UNREADABLE in text:
            return Problem(textfile.not_in(self.encoding))
        return text.removeprefix("\ufeff")  # left where files were joined

    def too_long(self) -> Problem:
        fix = "raise --max-record-bytes and the topic's limit, or set payloads.store"
        return Problem(f"it is over {self.max_record_bytes:,} bytes; {fix}", ErrorCode.TOO_LARGE)


def _head(stream: IO[bytes]) -> bytes:
    head = stream.read(4)
    stream.seek(0)
    return head
