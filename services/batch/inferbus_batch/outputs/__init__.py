"""Writes a finished job's rows. The output appears whole, or not at all."""

import gzip
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterable
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import IO, Any, cast

import fsspec

from inferbus.errors import InferbusError, missing_extra
from inferbus.payload import redact
from inferbus.payload.compression import zstd
from inferbus_batch.inputs.item import ReadOptions
from inferbus_batch.inputs.reader import Reader
from inferbus_batch.inputs.sources import Sources
from inferbus_batch.outputs import table

Batches = Callable[[], Iterable[list[bytes]]]  # gives the rows from the first, each time that it is called

_DELIMITERS = {"csv": ",", "tsv": "\t"}


class Output:
    def __init__(self, target: str, *, form: str | None = None) -> None:
        self.name = "standard output" if target == "-" else redact.urls(target)
        self._target = target.removeprefix("file://")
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

    def check_for(self, options: ReadOptions) -> None:
        if options.typed and self.form != "parquet":
            raise InferbusError("--typed is for Parquet; give an output whose name ends in .parquet")
        if options.format == "openai-batch" and self.form in ("parquet", *_DELIMITERS):
            raise InferbusError("the output of openai-batch is JSON Lines; give a name that ends in .jsonl")

    def is_among(self, sources: Sources) -> bool:
        return not self.is_stream and sources.covers(self._target)

    def write(self, batches: Batches, reader: Reader | None = None) -> list[str]:
        """Gives what there is to say about it. A table needs the `reader` of the input."""
        try:
            if self.local and not self.is_stream:
                partial = self.local.with_name(f".{self.local.name}.partial")
                with partial.open("wb") as file:
                    notes = self._write_to(file, batches, reader)
                with partial.open("rb") as file:
                    os.fsync(file.fileno())
                partial.replace(self.local.resolve())
                return notes
            with tempfile.NamedTemporaryFile() as file:
                notes = self._write_to(cast(IO[bytes], file), batches, reader)
                file.seek(0)
                self._deliver(cast(IO[bytes], file))
            return notes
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

    def _write_to(self, file: IO[bytes], batches: Batches, reader: Reader | None) -> list[str]:
        packer = {"gz": gzip.open, "zst": zstd.open}.get(self._target.lower().rpartition(".")[2])
        packed: Any = cast(Any, packer)(file, "wb") if packer else file
        notes = []
        if reader and self.form == "parquet":
            notes = _write_parquet(packed, batches, reader)
        elif reader and self.form in _DELIMITERS:
            table.write_csv(packed, batches(), _heading(reader), _DELIMITERS[self.form])
        else:
            packed.writelines(b"\n".join([*batch, b""]) for batch in batches())
        if packer:
            packed.close()
        file.flush()
        return notes


def _heading(reader: Reader) -> table.Heading:
    return table.Heading(reader.options.keep, reader.names_files)


def _write_parquet(file: IO[bytes], batches: Batches, reader: Reader) -> list[str]:
    from inferbus_batch.outputs import parquet, typed  # pyarrow is an extra

    heading = _heading(reader)
    if reader.options.typed:
        texts = typed.write_typed(file, batches, heading, reader)
        return [f"`{name}` is written as text, since no one type holds all of its values." for name in texts]
    columns = (table.text_columns(batch, heading) for batch in batches())
    parquet.write_columns(file, parquet.text_schema(heading), columns)
    return ["`prediction` and kept columns are written as text; --typed gives them real types."]
