"""Reads a YAML file into plain values, and remembers the line of every key."""

import codecs
import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from inferbus.config.values import mark_if_bare
from inferbus.errors import ConfigError

KeyPath = tuple[str, ...]

MAX_FILE_BYTES = 2**20
MAX_VALUES = 100_000  # aliases can make a small file expand without bound
MAX_DEPTH = 32

_VARIABLE = re.compile(r"\$(\$?)\{(\w+)(?::-([^}]*))?\}")
_NULL = "tag:yaml.org,2002:null"
_MERGE = "tag:yaml.org,2002:merge"


@dataclass
class GivenValues:
    """Values, and where each was given: a file and line, a variable or a flag."""

    values: dict[str, Any] = field(default_factory=dict)
    places: dict[KeyPath, str] = field(default_factory=dict)

    def set(self, path: KeyPath, value: object, place: str) -> None:
        section: Any = self.values
        for depth, name in enumerate(path[:-1], start=1):
            if isinstance(section, list):
                index = self._index(section, name, place)
                section[index] = section[index] if isinstance(section[index], dict) else {}
                section = section[index]
                continue
            if not isinstance(section.get(name), dict | list):
                section[name] = {}
                self.places[path[:depth]] = place
            section = section[name]
        section[self._index(section, path[-1], place) if isinstance(section, list) else path[-1]] = value
        self.places = {key: at for key, at in self.places.items() if key[: len(path)] != path} | {path: place}

    def _index(self, items: list[object], name: str, place: str) -> int:
        """Returns the place of a list's item, which is given by its number or its `name`."""
        for index, item in enumerate(items):
            if name == str(index) or (isinstance(item, dict) and item.get("name") == name):
                return index
        raise ConfigError(f"{place}: the list has no item `{name}`")

    def get(self, path: KeyPath) -> object:
        value: object = self.values
        for name in path:
            value = value.get(name) if isinstance(value, dict) else None
        return value

    def place_of(self, path: KeyPath) -> str | None:
        while path and path not in self.places:
            path = path[:-1]
        return self.places.get(path)


def read_text(path: Path, fallback: str | None = None) -> str:
    """Reads a small file that a person wrote, in UTF-8, UTF-16 or the fallback encoding."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}") from None
    if len(data) > MAX_FILE_BYTES:
        raise ConfigError(f"{path} is over 1 MiB, the limit for such a file")
    try:
        wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        return data.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeDecodeError as error:
        if fallback:
            return data.decode(fallback)
        line = data.count(b"\n", 0, error.start) + 1
        raise ConfigError(f"{path}:{line}: this is not UTF-8; save the file as UTF-8") from None


def read_file(path: Path, *, is_data: bool = False) -> GivenValues:
    """Reads a YAML file. With `is_data`, a null is kept and `${` is plain text."""
    reader = _Reader(str(path), is_data=is_data)
    values = reader.parse(read_text(path))
    if not isinstance(values, dict | None):
        raise ConfigError(f"{path}: expected keys such as `kafka:` and `models:` at the top")
    return GivenValues(values or {}, reader.places)


def parse_value(text: str, place: str) -> object:
    """Parses a value from a flag or a variable: a list or a mapping in YAML's short form, or text."""
    return _Reader(place).parse(text) if text.startswith(("[", "{")) or text == "null" else mark_if_bare(text)


class _Reader:
    """Scalars stay text until their setting says what type it wants, so `version: 1.10` is not 1.1."""

    def __init__(self, name: str, *, is_data: bool = False) -> None:
        self._name = name
        self._is_data = is_data
        self._values = 0
        self.places: dict[KeyPath, str] = {}

    def parse(self, text: str) -> object:
        try:
            node = yaml.compose(text, yaml.SafeLoader)
        except yaml.MarkedYAMLError as error:
            line = error.problem_mark.line + 1 if error.problem_mark else 1
            hint = "; indent with spaces, not tabs" if "'\\t'" in str(error.problem) else ""
            hint += "; put a value that holds `: ` in quotes" if "mapping values" in str(error.problem) else ""
            raise ConfigError(f"{self._name}:{line}: not valid YAML: {error.problem}{hint}") from None
        except (yaml.YAMLError, RecursionError) as error:
            raise ConfigError(f"{self._name}: not valid YAML: {str(error).splitlines()[0]}") from None
        return self._convert(node, ()) if node else None

    def _convert(self, node: yaml.Node, path: KeyPath) -> object:
        self._values += 1
        if self._values > MAX_VALUES or len(path) > MAX_DEPTH:
            raise ConfigError(f"{self._at(node)}: over {MAX_VALUES:,} values or {MAX_DEPTH} levels; check the aliases")
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, path)
        if isinstance(node, yaml.SequenceNode):
            for index, item in enumerate(node.value):
                self.places[*path, str(index)] = self._at(item)
            return [self._convert(item, (*path, str(index))) for index, item in enumerate(node.value)]
        if node.tag == _NULL:
            return None
        text = node.value if self._is_data else _VARIABLE.sub(lambda match: self._variable(match, node), node.value)
        return text if getattr(node, "style", None) else mark_if_bare(text)

    def _mapping(self, node: yaml.MappingNode, path: KeyPath) -> dict[str, object]:
        merged: dict[str, object] = {}
        own: dict[str, object] = {}
        for key, value in node.value:
            if key.tag == _MERGE:
                bases = self._convert(value, (*path, "<<"))
                for base in bases if isinstance(bases, list) else [bases]:
                    if not isinstance(base, dict):
                        raise ConfigError(f"{self._at(key)}: `<<` takes a mapping, or a list of mappings")
                    merged = base | merged
                continue
            name = str(key.value)
            if name in own:
                raise ConfigError(f"{self._at(key)}: `{name}` is given twice; keep one")
            self.places[*path, name] = self._at(key)
            own[name] = self._convert(value, (*path, name))
        # A key with nothing after it is as good as absent.
        return {name: value for name, value in (merged | own).items() if value is not None or self._is_data}

    def _variable(self, match: re.Match[str], node: yaml.Node) -> str:
        escaped, name, default = match.groups()
        value = match[0][1:] if escaped else os.environ.get(name, default)
        if value is None:
            raise ConfigError(
                f"{self._at(node)}: the variable {name} is not set; set it, or write ${{{name}:-default}}"
            )
        return value

    def _at(self, node: yaml.Node) -> str:
        return f"{self._name}:{node.start_mark.line + 1}"
