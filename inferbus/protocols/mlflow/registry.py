"""Asks an MLflow registry which version a URI names, and downloads that. MLflow's own variables say where it is."""

import os
import re
from pathlib import Path
from typing import Any

from inferbus.errors import InferbusError, InvalidRequest
from inferbus.payload import redact

# Its own retries would hide for minutes that the registry is down.
os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
os.environ.setdefault("MLFLOW_HTTP_REQUEST_TIMEOUT", "20")
os.environ.setdefault("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")

_REGISTERED = re.compile(r"models:/+(?P<name>[^@/]+)(?:@(?P<alias>[^/]+)|/(?P<which>[^/]+))/?")
_NO_SUCH_THING = "RESOURCE_DOES_NOT_EXIST", "INVALID_PARAMETER_VALUE"


def version_of(uri: str) -> tuple[str | None, bool]:
    """Returns the version that the URI names, if it names one, and whether it may come to name another."""
    from mlflow import MlflowClient

    if not (parts := _REGISTERED.fullmatch(uri)):
        return None, False
    name, alias, which = parts.groups()
    if which and which.isdecimal():
        return which, False
    if alias:
        return str(MlflowClient().get_model_version_by_alias(name, alias).version), True
    if not (found := MlflowClient().get_latest_versions(name, None if which.lower() == "latest" else [which])):
        raise InvalidRequest(f"the registry has no version for {uri}")
    return str(max(int(each.version) for each in found)), True


def at_version(uri: str, version: str | None) -> str:
    parts = _REGISTERED.fullmatch(uri)
    return f"models:/{parts['name']}/{version}" if parts and version else uri


def download(uri: str, version: str | None, folder: str) -> str:
    """Returns the folder that holds the model."""
    from mlflow.artifacts import download_artifacts

    if ":" not in uri and not Path(uri, "MLmodel").is_file():
        raise InvalidRequest(f"{uri} is no folder with an MLmodel file; for a registry, write models:/NAME@ALIAS")
    return str(download_artifacts(at_version(uri, version), dst_path=folder))


def ask(what: str, *given: Any) -> Any:
    """Raises InvalidRequest for what the registry does not have, and InferbusError if it does not say."""
    from mlflow import get_registry_uri
    from mlflow.exceptions import MlflowException

    if given[0].startswith("models:") and not (os.getenv("MLFLOW_REGISTRY_URI") or os.getenv("MLFLOW_TRACKING_URI")):
        raise InvalidRequest(f"{given[0]} is in a registry; set MLFLOW_TRACKING_URI to its address")
    try:
        return version_of(*given) if what == "version" else download(*given)
    except MlflowException as error:
        said = redact.urls(re.sub(r"0x[0-9a-f]+", "…", str(error.message)))[:300]
        if error.error_code in _NO_SUCH_THING:
            raise InvalidRequest(said) from None
        raise InferbusError(f"the registry at {redact.urls(get_registry_uri())} gave no answer: {said}") from None


def answer(questions: list[list[Any]]) -> list[Any]:
    """The function that a service's worker runs."""
    return [ask(*question) for question in questions]
