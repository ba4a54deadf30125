"""An input as a local file that can be read more than once: unpacked, decoded, and in bounded lines."""

import codecs
import gzip
import hashlib
import io
import json
import shutil
import sys
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from typing import IO, cast

import fsspec

from inferbus.errors import InferbusError
from inferbus.payload import redact
from inferbus.payload.compression import zstd
from inferbus_batch.inputs.item import Problem
from inferbus_schemas.result import ErrorCode

Lines = Iterator[tuple[int, str | Problem]]

_UNREADABLE = "\udc80"  # no text holds a lone surrogate, so one marks bytes that did not decode

codecs.register_error("inferbus-mark", lambda error: (_UNREADABLE, cast(UnicodeDecodeError, error).end))


class InputFile:
    def __init__(self, path: Path, name: str, encoding: str | None, max_record_bytes: int) -> None:
        self.path = path
        self.name = name
        self.max_record_bytes = max_record_bytes
        self.share_read = 0.0  # kept by whatever is reading it
        with self._unpacked() as stream:
            self._head = stream.read(4)
        self.encoding = encoding or json.detect_encoding(self._head).removesuffix("-sig")
        try:
            "".encode(self.encoding)
        except LookupError:
            raise InferbusError(f"there is no encoding {encoding}; try utf-8, cp1252, latin-1 or utf-16") from None

    def starts_with(self, magic: bytes) -> bool:
        return self._head.startswith(magic)

    def digest(self) -> str:
        with self.path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    @cached_property
    def length(self) -> int:
        """In characters, and at least 1. Reading it all also finds a damaged archive before any work is done."""
        with self.text() as text:
            return sum(map(len, iter(lambda: text.read(2**20), ""))) or 1

    def opening(self) -> str:
        with self.text() as text:
            return text.read(2**20)

    @contextmanager
    def text(self) -> Iterator[IO[str]]:
        with self._unpacked() as stream:
            utf8 = codecs.lookup(self.encoding).name == "utf-8"
            yield io.TextIOWrapper(stream, "utf-8-sig" if utf8 else self.encoding, "inferbus-mark")

    def lines(self) -> Lines:
        """Without their line ends. An over-long line is passed over in pieces, and never held."""
        limit, length, position = self.max_record_bytes, self.length, 0
        with self.text() as text:
            for number, line in enumerate(iter(lambda: text.readline(limit + 1), ""), start=1):
                position += len(line)
                self.share_read = position / length
                if len(line) > limit and not line.endswith("\n"):
                    while (rest := text.readline(2**20)) and not rest.endswith("\n"):
                        position += len(rest)
                    yield number, self.too_long()
                else:
                    yield number, self.checked(line.removesuffix("\n"))

    def checked(self, text: str) -> str | Problem:
        if text.isascii():
            return text
        if _UNREADABLE in text:
            return Problem(f"it is not {self.encoding.upper()}; name the file's encoding, such as --encoding cp1252")
        return text.removeprefix("\ufeff")  # left where files were joined

    def too_long(self) -> Problem:
        message = f"it is over {self.max_record_bytes:,} bytes; raise --max-record-bytes and the topic's limit"
        return Problem(message, ErrorCode.TOO_LARGE)

    @contextmanager
    def _unpacked(self) -> Iterator[IO[bytes]]:
        try:
            with self.path.open("rb") as raw:
                magic = raw.peek(4)
                if magic.startswith(b"\x1f\x8b"):
                    yield cast(IO[bytes], gzip.GzipFile(fileobj=raw))
                elif magic.startswith(b"\x28\xb5\x2f\xfd"):
                    yield cast(IO[bytes], zstd.ZstdFile(raw))
                else:
                    yield raw
        except (OSError, EOFError, zlib.error, zstd.ZstdError) as error:
            raise InferbusError(f"cannot read {self.name}, which may be damaged or cut short: {error}") from None


@contextmanager
def open_input(source: str, encoding: str | None, max_record_bytes: int) -> Iterator[InputFile]:
    """A stream or a remote file is first copied to disk."""
    name = "standard input" if source == "-" else redact.urls(source)
    with ExitStack() as stack:
        try:
            if Path(source).is_file():
                path = Path(source)
            else:
                stream = sys.stdin.buffer if source == "-" else stack.enter_context(_open_stream(source))
                copy = stack.enter_context(tempfile.NamedTemporaryFile(prefix="inferbus-input-"))
                shutil.copyfileobj(stream, copy)
                copy.flush()
                path = Path(copy.name)
        except Exception as error:  # each storage library has errors of its own
            reason = "there is no such file" if isinstance(error, FileNotFoundError) else redact.urls(str(error))
            raise InferbusError(f"cannot read {name}: {reason}") from None
        yield InputFile(path, name, encoding, max_record_bytes)


def _open_stream(source: str) -> IO[bytes]:
    if "://" not in source:
        return Path(source).open("rb")
    files, path = fsspec.url_to_fs(source)
    return cast(IO[bytes], files.open(path, "rb"))
