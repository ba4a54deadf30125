"""Builds the config. Flags beat INFERBUS_* variables, which beat the file."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from pydantic import ValidationError

from inferbus.config.explain import explain
from inferbus.config.properties import read_properties
from inferbus.config.settings import Config
from inferbus.config.source import GivenValues, KeyPath, parse_value, read_file
from inferbus.errors import ConfigError

DEFAULT_FILE = Path("inferbus.yaml")
_SHORT_VARIABLES = {
    "INFERBUS_BOOTSTRAP": ("kafka", "bootstrap"),
    "INFERBUS_KAFKA_PROPERTIES": ("kafka", "properties"),
    "INFERBUS_SCHEMA_REGISTRY": ("schema_registry", "url"),
    "INFERBUS_WATCH": ("watch",),
}


class Override(NamedTuple):
    path: KeyPath
    value: object
    place: str


def load_config(file: str | os.PathLike[str] | None = None, overrides: Iterable[Override] = ()) -> Config:
    path = find_file(file)
    source = read_file(path) if path else GivenValues()
    for override in (*_from_environment(), *overrides):
        source.set(*override)
    if isinstance(properties := source.get(("kafka", "properties")), str):
        for keys, value, place in read_properties(Path(properties)):
            if source.get(("kafka", *keys)) is None:
                source.set(("kafka", *keys), value, place)
    # `x-` keys hold YAML anchors, as in a compose file.
    values = {name: value for name, value in source.values.items() if not name.startswith("x-")}
    try:
        return Config.model_validate(values)
    except ValidationError as error:
        raise ConfigError(explain(error, source)) from None


def find_file(file: str | os.PathLike[str] | None) -> Path | None:
    given = file or os.environ.get("INFERBUS_CONFIG")
    if given:
        return Path(given)
    return DEFAULT_FILE if DEFAULT_FILE.is_file() else None


def _from_environment() -> Iterator[Override]:
    """Yields the settings that variables give. INFERBUS_KAFKA__SESSION_TIMEOUT sets `kafka.session_timeout`."""
    for variable, text in sorted(os.environ.items()):
        if variable.startswith("INFERBUS_") and "__" in variable and text:
            path = tuple(variable.removeprefix("INFERBUS_").lower().split("__"))
            yield Override(path, parse_value(text, variable), variable)
    for variable, path in _SHORT_VARIABLES.items():
        if text := os.environ.get(variable, ""):
            yield Override(path, text, variable)
