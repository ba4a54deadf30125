"""Where downloads and embedded Kafka's data live."""

import shutil
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path

from filelock import FileLock
from platformdirs.unix import Unix

_FOLDERS = Unix("inferbus")  # on macOS too, since that is where users' data already is


def cache_dir() -> Path:
    return _FOLDERS.user_cache_path


def default_data_dir() -> Path:
    return _FOLDERS.user_data_path / "kafka"


def locked(path: Path, *, wait: bool = True) -> AbstractContextManager[object]:
    """Raises TimeoutError if another process has the lock and `wait` is off."""
    return FileLock(path, blocking=wait, thread_local=False)


def filled_once(name: str, fill: Callable[[Path], object]) -> Path:
    """Returns a folder in the cache. If `fill` was interrupted, it starts again."""
    folder = cache_dir() / name
    with locked(folder.with_name(f"{folder.name}.lock")):
        if not (folder / "complete").exists():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            fill(folder)
            (folder / "complete").touch()
    return folder
