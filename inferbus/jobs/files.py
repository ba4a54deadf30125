"""Keeps the bytes of files and of jobs' parts under `batches/PREFIX/` in the store, a piece at a time."""

import os
from collections.abc import AsyncIterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import IO

from inferbus.config import Config
from inferbus.errors import ConfigError
from inferbus.payload.store import PayloadStore, time_of
from inferbus.requester.records import new_id

PIECE = 2**20
BLOCK = 5 * 2**20  # the smallest part of an upload that S3 takes


def new_file_id() -> str:
    """Returns an id that sorts after earlier ones."""
    return f"file-{new_id().replace('-', '')}"


def path_of(file_id: str) -> str:
    return f"files/{file_id}"


class FileStore(PayloadStore):
    def __init__(self, url: str, config: Config) -> None:
        super().__init__(url, config.payloads)
        self._folder = f"{self._root}/batches/{config.kafka.prefix}"
        self.piece_bytes = PIECE if self._is_local else BLOCK  # about what one reader or writer holds

    def local(self, path: str) -> Path | None:
        return Path(self._folder, path) if self._is_local else None

    async def write(self, path: str, pieces: AsyncIterator[bytes]) -> int:
        """Returns the size. If the pieces end in an error, nothing is left."""
        stream, size = await self._run(partial(self._create, f"{self._folder}/{path}")), 0
        try:
            async for piece in pieces:
                size += await self._run(partial(stream.write, piece))
            await self._run(partial(self._finish, stream))
        except BaseException:
            self._threads.submit(self._abandon, stream, f"{self._folder}/{path}")
            raise
        return size

    async def size(self, path: str) -> int:
        return int(await self._run(partial(self._files.size, f"{self._folder}/{path}")))

    async def pieces(self, path: str, size: int) -> AsyncIterator[bytes]:
        for start in range(0, size, self.piece_bytes):
            end = min(size, start + self.piece_bytes)
            yield await self._run(partial(self._files.cat_file, f"{self._folder}/{path}", start=start, end=end))

    async def listing(self, folder: str) -> dict[str, float]:
        """Returns each name in a folder, with when it was written, or a time far ahead if the store does not say."""
        found = await self._run(partial(self._listing, f"{self._folder}/{folder}"))
        return {name: time_of(info, "9999-01-01") for name, info in found.items()}

    async def remove(self, path: str) -> None:
        """Removes a file or a folder, if it is there."""
        await self._run(partial(self._remove, f"{self._folder}/{path}"))

    def _create(self, path: str) -> IO[bytes]:
        if self._is_local:
            Path(path).parent.mkdir(parents=True, exist_ok=True)
        stream: IO[bytes] = self._files.open(path, "wb", block_size=BLOCK)
        return stream

    def _finish(self, stream: IO[bytes]) -> None:
        if self._is_local:  # Kafka is about to say that the file is there
            stream.flush()
            os.fsync(stream.fileno())
        stream.close()

    def _abandon(self, stream: IO[bytes], path: str) -> None:
        with suppress(OSError):
            stream.close()
        self._remove(path)

    def _remove(self, path: str) -> None:
        with suppress(FileNotFoundError):
            self._files.rm(path, recursive=True)


def open_files(config: Config) -> FileStore:
    if not (url := config.payloads.store or config.batches.folder):
        raise ConfigError(
            "files and batches need a place for files; set payloads.store to a folder or a bucket "
            "that every gateway and batch worker can reach"
        )
    return FileStore(url, config)
