"""A fleet's models as a file: YAML, or TensorFlow Serving's own `models.config`."""

import re
from pathlib import Path
from typing import Any

import msgspec
import yaml
from google.protobuf import text_format

from inferbus.config.source import read_file, read_text
from inferbus.config.values import nearest
from inferbus.errors import InferbusError
from inferbus_schemas.fleets import Model, ModelName
from inferbus_schemas.protos.models_config_pb2 import File


def read_models(path: Path) -> tuple[str | None, dict[str, Model]]:
    """Returns the fleet that a file names, if any, and its models."""
    text = read_text(path)
    given: dict[str, Any] = (
        {"models": _from_config(path, text)}
        if re.search(r"^\s*model_config_list\b", text, re.MULTILINE)
        else read_file(path).values
    )
    _check_keys(path, given, ("fleet", "models"))
    try:
        for model in given["models"].values():
            _check_keys(path, model, Model.__struct_fields__)
            model.setdefault("base_path", "")
        return given.get("fleet"), msgspec.convert(given["models"], dict[ModelName, Model], strict=False)
    except (KeyError, AttributeError, TypeError, msgspec.ValidationError) as error:
        raise InferbusError(f"{path}: expected `models`, each with base_path, versions and labels: {error}") from None


def as_yaml(fleet: str, models: dict[str, Model]) -> str:
    """Returns the file that `apply` takes, for servers that need no base path."""
    listed = {name: {"versions": list(model.versions), "labels": model.labels} for name, model in models.items()}
    return yaml.safe_dump({"fleet": fleet, "models": listed}, default_flow_style=None)


def as_config(models: dict[str, Model]) -> str:
    file = File()
    fill_config(file, models)
    return text_format.MessageToString(file)


def fill_config(config: Any, models: dict[str, Model]) -> None:
    """Fills our own message or the official one, so that what is printed is what is pushed."""
    config.model_config_list.SetInParent()
    for name, model in models.items():
        entry = config.model_config_list.config.add(name=name, base_path=model.base_path, model_platform="tensorflow")
        entry.model_version_policy.specific.versions.extend(model.versions)
        entry.version_labels.update(model.labels)


def _from_config(path: Path, text: str) -> dict[str, Any]:
    try:
        entries = text_format.Parse(text, File()).model_config_list.config
    except (text_format.ParseError, RecursionError) as error:
        raise InferbusError(f"{path}: {error} A fleet has names, base paths, `specific` versions and labels.") from None
    models = {}
    for entry in entries:
        if not entry.model_version_policy.specific.versions or entry.name in models:
            raise InferbusError(
                f"{path}: list {entry.name} once, with `model_version_policy {{ specific {{ versions: N }} }}`"
            )
        versions = list(entry.model_version_policy.specific.versions)
        models[entry.name] = {"base_path": entry.base_path, "versions": versions, "labels": dict(entry.version_labels)}
    return models


def _check_keys(path: Path, given: dict[str, Any], known: tuple[str, ...]) -> None:
    for key in given:
        if key not in known:
            raise InferbusError(f"{path}: unknown key `{key}`; {nearest(key, known)}")
