"""Keeps bodies that are too large for Kafka, and hands out references to them."""

import asyncio
import errno
import os
import re
import uuid
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from math import inf
from pathlib import Path
from typing import Any, TypeVar

from inferbus.config.payloads import PayloadSettings
from inferbus.errors import ConfigError, InferbusError, InvalidRequest, TooLarge, missing_extra
from inferbus.payload import redact

T = TypeVar("T")

TIMEOUT = 300.0
THREADS = 64  # the default pool is sized for work that needs a core
MAX_NAME_LENGTH = 512  # a store fails on a longer one in ways that look like an outage
DELETED_AT_ONCE = 1000

_DAY, _OUR_FILE = re.compile(r"\d{4}-(0[1-9]|1[0-2])-[0-3]\d"), re.compile("[0-9a-f]{32}")
# No part starts with a dot, so none leads upwards.
_PLAIN_PATH = re.compile(r"\w[\w.=-]{0,254}(/\w[\w.=-]{0,254})*", re.ASCII)


class StoreUnavailable(InferbusError):
    """Nothing is wrong with the payload, so trying again may work."""


class PayloadStore:
    def __init__(self, url: str, settings: PayloadSettings, owner: str | None = None) -> None:
        """`owner` is the name that payloads are stored for, unless `put` is given one."""
        import fsspec  # slow to import, and most services have no store

        options = {name: _FLAGS.get(str(value), value) for name, value in settings.options.items()}
        try:
            self._files, self._root = fsspec.core.url_to_fs(url, **{"use_listings_cache": False} | options)
        except (ImportError, ValueError, TypeError) as error:
            if isinstance(error, ImportError) and url.startswith("s3"):
                raise missing_extra("a payload store on S3", "s3") from None
            raise ConfigError(f"payloads.store: {error}") from None
        self._is_local = "file" in self._files.protocol
        self.url = f"file://{self._root}" if self._is_local else url.rstrip("/")
        self._settings, self._owner = settings, owner
        self._threads = ThreadPoolExecutor(THREADS, "payloads")

    def is_needed_for(self, value: bytes | None) -> bool:
        return value is not None and len(value) > self._settings.inline_bytes

    def check_size(self, size: int) -> None:
        if size > self._settings.max_bytes:
            raise TooLarge(
                f"the {size:,}-byte payload is over the limit of {self._settings.max_bytes:,}; raise payloads.max_bytes"
            )

    async def put(self, body: bytes, owner: str | None = None) -> str:
        """Gives the reference. A folder for each day, and in it for each name, lets payloads be deleted by either."""
        name = "/".join(filter(None, [f"{datetime.now(UTC):%Y-%m-%d}", owner or self._owner, uuid.uuid4().hex]))
        await self._run(lambda: self._write(f"{self._root}/{name}", body))
        return f"{self.url}/{name}"

    async def stored_for(self, owner: str, before: float = inf) -> list[str]:
        """Returns the references of what `put` has stored for a name, before that time in epoch seconds."""
        found = []
        for day in await self._run(lambda: self._listing(self._root)):
            if _DAY.fullmatch(day) and datetime.fromisoformat(f"{day}T00:00Z").timestamp() < before:
                files = await self._run(partial(self._listing, f"{self._root}/{day}/{owner}"))
                old = (
                    file for file, info in files.items() if _OUR_FILE.fullmatch(file) and time_of(info, day) < before
                )
                found += [f"{self.url}/{day}/{owner}/{file}" for file in old]
        return found

    async def delete(self, references: Sequence[str]) -> None:
        for start in range(0, len(references), DELETED_AT_ONCE):
            paths = [self._root + each.removeprefix(self.url) for each in references[start : start + DELETED_AT_ONCE]]
            await self._run(partial(self._delete, paths))

    async def get(self, reference: str) -> bytes:
        """Raises InvalidRequest if the fault is the reference's, and otherwise StoreUnavailable."""
        return await self.read(reference, await self.size_of(reference))

    async def size_of(self, reference: str) -> int:
        """Raises as `get` does, and for a payload that is too large."""
        info = await self._run(lambda: self._at(reference, self._files.info))
        if info["type"] != "file":
            raise _absent(reference)
        self.check_size(info["size"])
        return int(info["size"])

    async def read(self, reference: str, size: int, start: int = 0) -> bytes:
        """Reads a payload whose size is known, or that many bytes of it. Raises as `get` does."""
        read: Callable[[str], bytes] = partial(self._files.cat_file, start=start, end=start + size)
        return await self._run(lambda: self._at(reference, read)) if size else b""

    async def check(self) -> None:
        """Raises StoreUnavailable. A store that holds nothing yet is in order."""
        await self._run(self._look_at_root)

    def _listing(self, folder: str) -> dict[str, dict[str, Any]]:
        with suppress(FileNotFoundError, NotADirectoryError):
            entries = self._files.ls(folder, detail=True)
            return {each["name"].rstrip("/").rpartition("/")[2]: each for each in entries if each["name"] != folder}
        return {}

    def _delete(self, paths: list[str]) -> None:
        with suppress(FileNotFoundError):  # another replica has been quicker, and will go on
            self._files.rm(paths)

    def _look_at_root(self) -> None:
        with suppress(FileNotFoundError):
            self._files.info(self._root)

    def _write(self, path: str, body: bytes) -> None:
        if self._is_local:
            Path(path).parent.mkdir(parents=True, exist_ok=True)
        self._files.pipe_file(path, body)

    def _at(self, reference: str, work: Callable[[str], T]) -> T:
        """Does the work on the payload's path, and tells the faults of the reference from those of the store."""
        name = reference.removeprefix(f"{self.url}/")
        if name == reference or len(name) > MAX_NAME_LENGTH or not _PLAIN_PATH.fullmatch(name):
            raise self._outside(reference)
        path = f"{self._root}/{name}"
        if self._is_local and not Path(os.path.realpath(path)).is_relative_to(os.path.realpath(self._root)):
            raise self._outside(reference)
        try:
            return work(path)
        except PermissionError:
            self._files.info(self._root)  # if this fails too, it is an outage
            raise InvalidRequest(f"the payload at {reference} may not be read; check its permissions") from None
        except OSError as error:
            if isinstance(error, FileNotFoundError | NotADirectoryError) or error.errno == errno.ELOOP:
                raise _absent(reference) from None
            raise

    async def _run(self, work: Callable[[], T]) -> T:
        try:
            async with asyncio.timeout(TIMEOUT):
                return await asyncio.get_running_loop().run_in_executor(self._threads, work)
        except InvalidRequest:
            raise
        except Exception as error:  # each file system has errors of its own
            why = redact.urls(str(error)) or type(error).__name__
            raise StoreUnavailable(f"cannot use the payload store {self.url}: {why}") from None

    def _outside(self, reference: str) -> InvalidRequest:
        return InvalidRequest(f"the payload {redact.urls(reference)[:200]!r} is not in the store, {self.url}")


def time_of(info: dict[str, Any], day: str) -> float:
    """Returns when a file was written. If its store does not say, that is the end of its day."""
    written = info.get("mtime") or info.get("LastModified")
    if isinstance(written, datetime):
        return written.timestamp()
    return written if isinstance(written, float) else datetime.fromisoformat(f"{day}T23:59:59.999Z").timestamp()


def _absent(reference: str) -> InvalidRequest:
    return InvalidRequest(f"there is no payload at {reference}; it may have expired")


_FLAGS = {"true": True, "false": False}  # the config keeps every scalar as text


def open_store(settings: PayloadSettings, owner: str | None = None) -> PayloadStore | None:
    return PayloadStore(settings.store, settings, owner) if settings.store else None
