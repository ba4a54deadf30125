"""Keeps the released import paths of modules that have moved."""

import sys
from importlib import import_module
from types import ModuleType
from typing import Any

MOVED = {
    "clock": "runtime.clock",
    "compression": "payload.compression",
    "jsontext": "payload.jsontext",
    "loop": "runtime.loop",
    "media": "payload.media",
    "metrics": "telemetry.metrics",
    "payloads": "payload.store",
    "plugins": "runtime.plugins",
    "processes": "runtime.processes",
    "redact": "payload.redact",
    "steps": "config.steps",
    "tracing": "telemetry.tracing",
}


class _Alias(ModuleType):
    """Stands under a module's old name, and imports the module when it is first used."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):  # tools ask every loaded module for these
            raise AttributeError(name)
        return getattr(import_module(f"inferbus.{MOVED[self.__name__.removeprefix('inferbus.')]}"), name)


def aliases() -> dict[str, ModuleType]:
    """Makes each old path importable, and gives the modules by their old names."""
    return {name: sys.modules.setdefault(f"inferbus.{name}", _Alias(f"inferbus.{name}")) for name in MOVED}
