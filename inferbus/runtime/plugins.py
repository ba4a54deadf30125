"""Loads the operator's own code, which only the config can name."""

import os
import sys
from importlib.machinery import PathFinder
from pathlib import Path
from pkgutil import resolve_name

from inferbus.errors import ConfigError


def load_plugin(import_path: str) -> object:
    # Last on the path, so that a stray file there cannot stand in for a library.
    if os.curdir not in sys.path:
        sys.path.append(os.curdir)
    try:
        return resolve_name(import_path)
    except (ImportError, AttributeError) as error:
        module = import_path.partition(":")[0]
        hint = "check the name" if isinstance(error, AttributeError) else "install it, or put it in the working folder"
        if hider := _hider_of(module.partition(".")[0]):
            hint = f"{hider} has the same name as yours, and comes first; rename yours"
        if module.endswith(".py"):
            hint = "leave out `.py`"
        raise ConfigError(f"cannot import {import_path} ({error}); {hint}") from None


def _hider_of(module: str) -> str | None:
    """Returns the module that was imported in place of the one in the working folder, if there is one."""
    local, imported = PathFinder.find_spec(module, [str(Path.cwd())]), sys.modules.get(module)
    if not (local and local.origin and imported):
        return None
    file = getattr(imported, "__file__", None)
    return None if file and Path(file).samefile(local.origin) else file or f"Python's own module {module}"
