"""Writes a finished job's rows. The output appears whole, or not at all."""

import csv
import gzip
import io
import json
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from importlib.util import find_spec
from itertools import islice
from pathlib import Path
from typing import IO, Any, cast

import fsspec

from inferbus.errors import InferbusError, missing_extra
from inferbus.payload import jsontext, redact
from inferbus.payload.compression import zstd

_COLUMNS = "index", "line", "status", "prediction", "output", "error_code", "error_message", "request_id", "batch_id"
_RUN_BY_SPREADSHEETS = re.compile(r"[\t\r\n]|\s*[=+\-@]")
_PLAIN_NUMBER = re.compile(r"[-+]?\d[\d.,]*([eE][-+]?\d+)?")


class Output:
    def __init__(self, target: str, keep: Sequence[str] = (), *, form: str | None = None) -> None:
        self.name = "standard output" if target == "-" else redact.urls(target)
        self._target = target.removeprefix("file://")
        self._keep = keep
        self.form = form or target.lower().removesuffix(".gz").removesuffix(".zst").rpartition(".")[2]
        self.local = None if target == "-" or "://" in self._target else Path(self._target)
        self.is_stream = target == "-" or bool(self.local and self.local.exists() and not self.local.is_file())
        if self.form == "parquet" and not find_spec("pyarrow"):
            raise missing_extra("Parquet", "parquet")
        if self.local and (self.local.is_dir() or not self.local.parent.is_dir()):
            raise InferbusError(f"cannot write {self.name}: give a file in a folder that exists")

    def exists(self) -> bool:
        if self.is_stream or self.local:
            return not self.is_stream and Path(self._target).exists()
        try:
            files, path = fsspec.url_to_fs(self._target)
            return bool(files.exists(path))
        except Exception as error:  # each storage library has errors of its own
            raise InferbusError(redact.urls(f"cannot reach {self.name}: {error}")) from None

    def is_same_as(self, source: str) -> bool:
        source = source.removeprefix("file://")
        if self.local and not self.is_stream and self.local.exists() and Path(source).exists():
            return self.local.samefile(source)
        return source == self._target != "-"

    def write(self, rows: Iterable[bytes]) -> None:
        try:
            if self.local and not self.is_stream:
                partial = self.local.with_name(f".{self.local.name}.partial")
                with partial.open("wb") as file:
                    self._write_to(file, rows)
                with partial.open("rb") as file:
                    os.fsync(file.fileno())
                partial.replace(self.local.resolve())
                return
            with tempfile.NamedTemporaryFile() as file:
                self._write_to(cast(IO[bytes], file), rows)
                file.seek(0)
                self._deliver(cast(IO[bytes], file))
        except OSError as error:
            raise InferbusError(redact.urls(f"cannot write {self.name}: {error}")) from None

    def _deliver(self, file: IO[bytes]) -> None:
        if self._target == "-":
            with suppress(BrokenPipeError):  # the reader has had enough
                shutil.copyfileobj(file, sys.stdout.buffer)
                sys.stdout.flush()
        elif self.local:
            with self.local.open("wb") as stream:
                shutil.copyfileobj(file, stream)
        else:
            files, path = fsspec.url_to_fs(self._target)
            files.put_file(file.name, f"{path}.partial")
            files.mv(f"{path}.partial", path)

    def _write_to(self, file: IO[bytes], rows: Iterable[bytes]) -> None:
        packer = {"gz": gzip.open, "zst": zstd.open}.get(self._target.lower().rpartition(".")[2])
        packed: Any = cast(Any, packer)(file, "wb") if packer else file
        if self.form == "parquet":
            self._write_parquet(packed, rows)
        elif self.form in ("csv", "tsv"):
            text = io.TextIOWrapper(packed, "utf-8", "replace", newline="")
            writer = csv.writer(text, delimiter="," if self.form == "csv" else "\t")
            writer.writerow(map(_as_cell, self._header()))
            writer.writerows(map(_as_cell, cells) for cells in self._table(rows))
            text.detach()
        else:
            packed.writelines(row + b"\n" for row in rows)
        if packer:
            packed.close()
        file.flush()

    def _write_parquet(self, file: IO[bytes], rows: Iterable[bytes]) -> None:
        import pyarrow
        import pyarrow.parquet

        schema = pyarrow.schema((name, "int64" if name in ("index", "line") else "string") for name in self._header())
        table = self._table(rows)
        with pyarrow.parquet.ParquetWriter(file, schema) as writer:
            while some := list(islice(table, 10_000)):
                writer.write_table(pyarrow.table(list(zip(*some, strict=True)), schema=schema))

    def _header(self) -> list[str]:
        return [*(f"input_{name}" if name in _COLUMNS else name for name in self._keep), *_COLUMNS]

    def _table(self, rows: Iterable[bytes]) -> Iterator[list[Any]]:
        for row in map(jsontext.loads, rows):
            error, kept = row["error"] or {}, row.get("keep") or {}
            texts = (
                _prediction(row["output"]),
                row["output"],
                error.get("code"),
                error.get("message"),
                row["id"],
                row["batch_id"],
            )
            yield [
                *(_as_text(kept.get(name)) for name in self._keep),
                row["index"],
                row["line"],
                row["status"],
                *map(_as_text, texts),
            ]


def _prediction(output: Any) -> Any:
    """The answer without its protocol's wrapping, for people who read a table."""
    for path in (("predictions",), ("outputs", 0, "data"), ("data", "ndarray"), ("data", "tensor", "values")):
        with suppress(LookupError, TypeError):
            found = output
            for step in path:
                found = found[step]
            while isinstance(found, list) and len(found) == 1:
                found = found[0]
            return found
    return output


def _as_text(value: Any) -> str | None:
    if value is None:
        return None
    return (
        (value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)).encode(errors="replace").decode()
    )


def _as_cell(value: Any) -> Any:
    """Text that a spreadsheet would run gets a leading apostrophe."""
    risky = isinstance(value, str) and _RUN_BY_SPREADSHEETS.match(value) and not _PLAIN_NUMBER.fullmatch(value)
    return f"'{value}" if risky else value
