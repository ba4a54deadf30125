"""What can be told of a file without reading it."""

import fcntl
import signal
import sys
from pathlib import Path


def stamp_of(path: Path) -> object:
    """Returns what changes when the file does. It follows links, which is how a mounted ConfigMap is changed."""
    try:
        found = path.stat()
    except OSError:
        return None
    return found.st_dev, found.st_ino, found.st_size, found.st_mtime_ns


def is_being_written(path: Path) -> bool:
    """Says whether a process has the file open for writing. Only Linux tells, and only to the file's owner."""
    if sys.platform != "linux" or not path.is_file():
        return False
    try:
        with path.open("rb") as file:
            # A writer that comes just now makes the kernel signal us, and the usual SIGIO would end the process.
            fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False
