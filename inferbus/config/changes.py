"""Says what a change of the config means for a name or a gateway that is running."""

import hashlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from inferbus.config.settings import Config
from inferbus.errors import ConfigError

_OF_NO_NAME = "models", "pipelines", "gateway", "batches", "reloader", "log", "watch"
# Whoever uses these files follows them, so a new token or certificate restarts nothing.
_READ_WHEN_USED = "token_file", "tokens_file", "download_dir", "tls"
_OF_THE_PROCESS = "processes", "http_port", "http_host"
_OF_THE_LISTENER = "port", "host", "tokens_file", "no_auth", "http_port", "http_host"


class Snapshot:
    """A config, with what the files that it refers to held when it was read."""

    def __init__(self, config: Config) -> None:
        self.config = config
        self.files: set[Path] = set()
        self._values: dict[str, Any] = self._plain(config)

    def names(self) -> set[str]:
        return {*self.config.models, *self.config.pipelines}

    def settings_of(self, name: str) -> object:
        """Returns all that a name's services depend on, to be compared with another snapshot's."""
        shared = {section: value for section, value in self._values.items() if section not in _OF_NO_NAME}
        if self.config.knows(name) and any(each.fleet for each in self.config.topics(name).versioned):
            shared["allow_addresses"] = self.config.reloader.allow_addresses
        return shared, self._values["models"].get(name), self._values["pipelines"].get(name)

    def _plain(self, value: object) -> Any:
        if isinstance(value, BaseModel):
            return {key: each if key in _READ_WHEN_USED else self._plain(each) for key, each in value}
        if isinstance(value, Mapping):
            return {key: self._plain(each) for key, each in value.items()}
        if isinstance(value, list | tuple):
            return [self._plain(each) for each in value]
        if isinstance(value, Path):
            self.files.add(value)
            return value, _digest(value)
        return value


def _digest(path: Path) -> bytes | None:
    try:
        return hashlib.sha256(path.read_bytes()).digest() if path.is_file() else None
    except OSError:  # whoever needs the file has the better error
        return None


def check_name_may_change(old: Config, new: Config, name: str) -> None:
    """Raises ConfigError for a change that replicas must not make one by one, or that a process cannot make."""
    _refuse([*_changed_for_all(old, new), *_changed_for_name(old, new, name)], f"every service of {name}")


def check_gateway_may_change(old: Config, new: Config) -> None:
    keys = [f"gateway.{key}" for key in _differing(old.gateway, new.gateway, _OF_THE_LISTENER)]
    _refuse([*keys, *_differing(old, new, ("kafka", "tracing"))], "the gateway")


def check_batch_worker_may_change(old: Config, new: Config) -> None:
    keys = [f"batches.{key}" for key in _differing(old.batches, new.batches, ("http_port", "http_host"))]
    _refuse([*keys, *_differing(old, new, ("kafka", "tracing"))], "the batch worker")


def _refuse(keys: list[str], what: str) -> None:
    if keys:
        changed = " and ".join(f"`{key}`" for key in dict.fromkeys(keys))
        raise ConfigError(f"a change of {changed} needs a full stop; stop {what}, and start it again")


def _changed_for_all(old: Config, new: Config) -> Iterator[str]:
    yield from (f"kafka.{key}" for key in _differing(old.kafka, new.kafka, ("bootstrap", "prefix")))
    yield from _differing(old, new, ("tracing",))


def _changed_for_name(old: Config, new: Config, name: str) -> Iterator[str]:
    before, after = old.owner(name), new.owner(name)
    yield from _differing(before, after, ("group", "processes"))
    if before.topics.requests != after.topics.requests:
        yield "topics.requests"
    if name in old.models and name in new.models:
        yield from _differing(before, after, ("delivery", "dialect", *_OF_THE_PROCESS))
    elif name in old.pipelines and name in new.pipelines:
        stages = iter(new.pipelines[name].stages)
        for stage in old.pipelines[name].stages:
            # Requests may be waiting for a stage, so each must stay, and in its order.
            if same := next((each for each in stages if each.name == stage.name), None):
                yield from _differing(stage, same, ("delivery", *_OF_THE_PROCESS))
            else:
                yield "stages"
    else:
        yield "stages"


def _differing(old: BaseModel, new: BaseModel, keys: tuple[str, ...]) -> list[str]:
    return [key for key in keys if getattr(old, key) != getattr(new, key)]
