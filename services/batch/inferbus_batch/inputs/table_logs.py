"""Finds the logs that say which of a folder's files are live, so that no deleted or unfinished row is scored."""

import posixpath
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

import msgspec

from inferbus.errors import InferbusError
from inferbus.payload import redact

_LOGS = {"_delta_log": "a Delta table", ".hoodie": "a Hudi table", "_spark_metadata": "the output of a Spark stream"}
_ICEBERG_METADATA = re.compile(r"(v\d+|\d+-[0-9a-f-]{36})(\.gz)?\.metadata\.json(\.gz)?")
_TRANSACTION = re.compile(r"-tid-(\d+)-")


class _Commit(msgspec.Struct):
    removed: list[str]


def refuse_tables(storage: Any, paths: Iterable[str]) -> None:
    """Raises InferbusError if a file is inside a table that only its own engine can read."""
    folders = {posixpath.dirname(path) for path in paths}
    for folder in sorted({above for each in folders for above in _upwards(each)}):
        with suppress(OSError):  # a user may have rights only to a folder further down
            if kind := _kind_of_table(storage, folder):
                raise InferbusError(
                    f"{redact.urls(folder)} is {kind}, whose files may also hold deleted or unfinished rows; "
                    "read it with an engine that knows its log, such as Spark, and export it as plain Parquet "
                    "to another folder"
                )


def dead_files(storage: Any, folder: str) -> set[str]:
    """Returns the names of the files that Databricks' markers show as replaced, or as never committed."""
    try:
        names = {posixpath.basename(path) for path in storage.ls(folder, detail=False)}
    except PermissionError:  # a user may have the right to read files, and none to list them
        return set()
    unfinished = {name.removeprefix("_started_") for name in names if name.startswith("_started_")}
    dead = set()
    for name in (name for name in names if name.startswith("_committed_")):
        unfinished.discard(name.removeprefix("_committed_"))
        try:
            dead.update(msgspec.json.decode(storage.cat_file(f"{folder}/{name}"), type=_Commit).removed)
        except msgspec.DecodeError:
            raise InferbusError(
                f"{redact.urls(folder)}/{name} does not say which files beside it are live; "
                "let its writer finish, or export the data to a new folder"
            ) from None
    return dead | {name for name in names if (written := _TRANSACTION.search(name)) and written[1] in unfinished}


def _kind_of_table(storage: Any, folder: str) -> str | None:
    for log, kind in _LOGS.items():
        if storage.exists(posixpath.join(folder, log)):
            return kind
    metadata = posixpath.join(folder, "metadata")
    paths = storage.ls(metadata, detail=False) if storage.isdir(metadata) else ()
    return "an Iceberg table" if any(_ICEBERG_METADATA.fullmatch(posixpath.basename(each)) for each in paths) else None


def _upwards(folder: str) -> Iterator[str]:
    while folder.strip("/"):
        yield folder
        folder = posixpath.dirname(folder)
