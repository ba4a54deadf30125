"""Finds the files that `-i` names: one file, or the parts of a data set in a stable order."""

import glob
import hashlib
import posixpath
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any, cast
from urllib.parse import unquote

import fsspec
from fsspec.utils import glob_translate

from inferbus.errors import InferbusError
from inferbus.payload import redact
from inferbus_batch.inputs.file import InputFile
from inferbus_batch.inputs.table_logs import dead_files, refuse_tables

_LOCAL = fsspec.filesystem("file")
_LITTER = re.compile(r"(^|/)(\.|(_SUCCESS|Thumbs\.db|desktop\.ini)$|__MACOSX/)|_\$folder\$$")
_BOOKKEEPING = re.compile(r"(^|/)_[^/=]*(/|$)")  # Spark's and Hive's. Some cameras name pictures so.
_FOLDER_VALUE = re.compile(r"([^/=]+)=([^/]*)/")
_INTEGER = re.compile(r"-?(0|[1-9][0-9]{0,17})")
_PAGES = "http://", "https://"  # where ? is no wildcard, and a page no folder
_NULL = "__HIVE_DEFAULT_PARTITION__"


@dataclass
class Sources:
    encoding: str | None
    max_record_bytes: int
    any_name: bool = False  # whether a name that starts with _ is data too
    files: list[InputFile] = field(default_factory=list)
    passed_over: int = 0
    dead: int = 0  # files that were replaced, or never committed
    _patterns: list[str] = field(default_factory=list)  # for every path that is, or would become, input
    _roots: list[str] = field(default_factory=list)
    _versions: Any = field(default_factory=hashlib.sha256)

    def fingerprint(self) -> str:
        """Changes with the input. A lone file is known by its content, and parts by what their listing says."""
        if self.files[0].is_part:
            return str(self._versions.hexdigest())
        with Path(self.files[0].path).open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    def covers(self, target: str) -> bool:
        """Whether a file written there would be input."""
        storage, path = _locate(target)
        paths = {path, str(Path(path).resolve())} if storage is _LOCAL else {storage.unstrip_protocol(path)}
        return any(re.fullmatch(pattern, path) for pattern in self._patterns for path in paths)

    def add_lone(self, source: str, stack: ExitStack) -> None:
        """Adds a single input. A stream or a remote file is first copied to disk, since it is read more than once."""
        storage, path = _locate(source)
        if source != "-":
            self._cover(storage, glob.escape(path))
        if not source.startswith(_PAGES) and source != "-":
            _refuse_tables(storage, [path])
            folder, name = posixpath.split(path)
            if name.startswith("part-") and name in dead_files(storage, folder):
                raise InferbusError(f"{_name_of(source)} was replaced or never committed; give its folder")
        if source == "-" or storage is not _LOCAL or not Path(path).is_file():
            stream = sys.stdin.buffer if source == "-" else stack.enter_context(_open_stream(storage, path))
            copy = stack.enter_context(tempfile.NamedTemporaryFile(prefix="inferbus-input-"))  # noqa: SIM115
            shutil.copyfileobj(stream, copy)
            copy.flush()
            path = copy.name
        size = Path(path).stat().st_size
        self.files.append(InputFile(_LOCAL, path, _name_of(source), size, self.encoding, self.max_record_bytes))

    def add_parts(self, source: str) -> None:
        storage, path = _locate(source)
        typed, before = _name_of(source).rstrip("/"), len(self.files)
        if storage.isfile(path):
            self._cover(storage, glob.escape(path))
            self._roots.append(posixpath.dirname(storage.unstrip_protocol(path)))
            self._add(storage, path, typed, storage.info(path))
            return
        is_folder = storage.isdir(path)
        if not (is_folder or glob.has_magic(source)):
            raise FileNotFoundError
        root, typed = (path, typed) if is_folder else (_before_magic(path), _before_magic(typed))
        pattern = glob.escape(path) if is_folder else glob.escape(root) + path[len(root) :]
        self._cover(storage, pattern, f"{pattern}/**")
        self._roots.append(storage.unstrip_protocol(root))
        matches = {path: {"type": "directory"}} if is_folder else storage.glob(path, detail=True)
        for found, details in (each for match in sorted(matches) for each in _within(storage, match, matches[match])):
            inside = found[len(root) :].lstrip("/")
            if _LITTER.search(inside) or (not self.any_name and _BOOKKEEPING.search(inside)):
                self.passed_over += 1
            else:
                self._add(storage, found, posixpath.join(typed, inside), details)
        if len(self.files) == before:
            raise InferbusError(f"{_name_of(source)} holds no files of data; check the path")

    def keep_live(self) -> None:
        """Leaves out the parts that a writer's markers show as dead, and refuses a table whose log it cannot read."""
        stored = [file for file in self.files if not file.path.startswith(_PAGES)]
        folders = {(file.storage, posixpath.dirname(file.path)) for file in stored}
        for storage in {storage for storage, _ in folders}:
            _refuse_tables(storage, [file.path for file in stored if file.storage == storage])
        dead = {posixpath.join(folder, name) for storage, folder in folders for name in dead_files(storage, folder)}
        if left_out := sorted({file.name for file in self.files if file.path in dead}):
            self._versions.update(ascii(left_out).encode())
            self.files, self.dead = [file for file in self.files if file.path not in dead], len(left_out)
        if not self.files:
            raise InferbusError(f"{left_out[0]} and any other files were replaced or never committed; check the path")

    def settle(self) -> None:
        """Leaves out a file that was named twice, and gives each part the values in its folders' names."""
        by_path = {file.storage.unstrip_protocol(file.path): file for file in self.files}
        root = posixpath.commonprefix([f"{root}/" for root in self._roots]).rpartition("/")[0]
        self.files = list(by_path.values())
        folders = {path[len(root) :].rpartition("/")[0] + "/" for path in by_path}
        pairs = {each: [(unquote(k), unquote(v)) for k, v in _FOLDER_VALUE.findall(each)] for each in folders}
        texts = {k for each in pairs.values() for k, v in each if v != _NULL and not _INTEGER.fullmatch(v)}
        values = {
            folder: tuple((k, None if v == _NULL else v if k in texts else int(v)) for k, v in each)
            for folder, each in pairs.items()
        }
        for path, file in by_path.items():
            file.folder_values = values[path[len(root) :].rpartition("/")[0] + "/"]

    def _add(self, storage: Any, path: str, name: str, details: dict[str, Any]) -> None:
        version = next((details[key] for key in ("ETag", "etag", "mtime") if key in details), None)
        self._versions.update(ascii((name, details["size"], version)).encode())
        name = name.encode(errors="surrogateescape").decode(errors="replace")
        self.files.append(InputFile(storage, path, name, details["size"], self.encoding, self.max_record_bytes, True))

    def _cover(self, storage: Any, *globs: str) -> None:
        whole = [each if storage is _LOCAL else storage.unstrip_protocol(each) for each in globs]
        if storage is _LOCAL:
            whole += [str(Path(each).resolve()) for each in globs]
        self._patterns += map(glob_translate, whole)


@contextmanager
def open_sources(
    given: Sequence[str], encoding: str | None, max_record_bytes: int, *, any_name: bool = False
) -> Iterator[Sources]:
    sources = Sources(encoding, max_record_bytes, any_name)
    if "-" in given and len(given) > 1:
        raise InferbusError("standard input cannot be read beside files; give one or the other")
    with ExitStack() as stack:
        for source in given:
            with _reading(source):
                if len(given) == 1 and _is_lone(source):
                    sources.add_lone(source, stack)
                else:
                    sources.add_parts(source)
        if sources.files[0].is_part:
            with _reading(given[0] if len(given) == 1 else "the input"):
                sources.keep_live()
            sources.settle()
        yield sources


@contextmanager
def _reading(source: str) -> Iterator[None]:
    try:
        yield
    except InferbusError:
        raise
    except Exception as error:  # each storage library has errors of its own
        reason = "there is no such file" if isinstance(error, FileNotFoundError) else redact.urls(str(error))
        raise InferbusError(f"cannot read {_name_of(source)}: {reason}") from None


def _refuse_tables(storage: Any, paths: list[str]) -> None:
    """Refuses a path within a table that has a log, also through a link."""
    refuse_tables(storage, [*paths, *(str(Path(path).resolve()) for path in paths if storage is _LOCAL)])


def _is_lone(source: str) -> bool:
    if source == "-" or source.startswith(_PAGES):
        return True
    storage, path = _locate(source)
    return not storage.isdir(path) and (not glob.has_magic(source) or storage.exists(path))


def _locate(source: str) -> tuple[Any, str]:
    storage, path = fsspec.url_to_fs(source) if "://" in source else (_LOCAL, str(Path(source).absolute()))
    return (_LOCAL, posixpath.normpath(path)) if "file" in storage.protocol else (storage, path)


def _within(storage: Any, path: str, details: dict[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yields the file, or a folder's files, in order. Unlike fsspec's own search, it follows links."""
    if details.get("islink"):
        details = storage.info(str(Path(path).resolve(strict=True)))
    if details["type"] == "directory":
        for entry in sorted(storage.ls(path, detail=True), key=lambda entry: entry["name"]):
            if entry["name"].rstrip("/") != path.rstrip("/"):  # an object that stands for the folder itself
                yield from _within(storage, entry["name"], entry)
    else:
        yield path, details


def _open_stream(storage: Any, path: str) -> IO[bytes]:
    return Path(path).open("rb") if storage is _LOCAL else cast(IO[bytes], storage.open(path, "rb"))


def _before_magic(pattern: str) -> str:
    return re.split(r"[*?[]", pattern)[0].rpartition("/")[0]


def _name_of(source: str) -> str:
    return "standard input" if source == "-" else redact.urls(source)
