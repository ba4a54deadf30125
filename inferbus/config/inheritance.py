"""Keeps what was given for one server from a variant or a branch that calls another."""

import re
from typing import Any
from urllib.parse import urlsplit

SECRET_NAME = re.compile(r"(?i)(key|token|secret|password|credentials?|auth(orization)?|bearer|cookie)$")

OF_A_FLEET = {"fleet", "label", "fleet_scheme", "fleet_port"}

_TLS_SCHEMES = "https", "grpcs"


def names_workers(given: dict[str, Any]) -> bool:
    """Says whether settings, as they were written, have a model that runs in the service's own workers."""
    return bool(given.get("function") or given.get("mlflow"))


def names_server(given: dict[str, Any]) -> bool:
    return bool(given.get("url") or given.get("fleet"))


def without_other_place(parent: dict[str, Any], own: dict[str, Any]) -> dict[str, Any]:
    """Returns the parent's settings, without its `fleet` if `own` has a `url` or workers, and the other way round."""
    dropped = {"version"} if own.get("label") else set()
    if own.get("url") or names_workers(own):
        dropped |= OF_A_FLEET
    if own.get("fleet") and parent.get("url"):
        dropped |= {"url", "version"}
    return {name: value for name, value in parent.items() if name not in dropped}


def inheritable(parent: dict[str, Any], own: dict[str, Any]) -> dict[str, Any]:
    """Returns the parent's settings, without those that are only for its server if `own` names another."""
    if not _calls_another_server(parent, own):
        return without_other_place(parent, own)
    kept = {name: value for name, value in parent.items() if name not in ("headers", "token_file")}
    kept = without_other_place(kept, own)
    if not str(kept.get("health")).startswith("/"):
        kept.pop("health", None)  # a whole URL would tell of the parent's server
    if isinstance(tls := kept.get("tls"), dict):
        kept["tls"] = {name: value for name, value in tls.items() if name == "ca_file"}
    if isinstance(torchserve := kept.get("torchserve"), dict):
        kept["torchserve"] = {name: value for name, value in torchserve.items() if name != "management_url"}
    if "options" in kept:
        kept["options"] = _without_secrets(kept["options"])
    return kept


def may_share_credentials(url: str, health_url: str) -> bool:
    """Says whether a `health` URL is the model server's own: on its host, and encrypted if its calls are."""
    model, health = urlsplit(url), urlsplit(health_url)
    return model.hostname == health.hostname and (health.scheme in _TLS_SCHEMES or model.scheme not in _TLS_SCHEMES)


def _calls_another_server(parent: dict[str, Any], own: dict[str, Any]) -> bool:
    if own.get("url") and origin_of(own["url"]) != origin_of(parent.get("url")):
        return True
    if any(own.get(name) and own[name] != parent.get(name) for name in ("fleet", "fleet_scheme", "fleet_port")):
        return True
    if names_workers(own) and names_server(parent):
        return True
    management_url = _management_url(own)  # which is sent the credentials too
    return bool(management_url) and origin_of(management_url) != origin_of(_management_url(parent))


def _management_url(settings: dict[str, Any]) -> object:
    torchserve = settings.get("torchserve")
    return torchserve.get("management_url") if isinstance(torchserve, dict) else None


def origin_of(url: object) -> object:
    try:
        parts = urlsplit(str(url))
        return parts.scheme, parts.hostname, parts.port or (443 if parts.scheme in _TLS_SCHEMES else 80)
    except ValueError:  # the setting's own check says what is wrong
        return url


def _without_secrets(value: Any) -> Any:
    if isinstance(value, list):
        return [_without_secrets(item) for item in value]
    if not isinstance(value, dict):
        return value
    return {name: _without_secrets(item) for name, item in value.items() if not SECRET_NAME.search(str(name))}
