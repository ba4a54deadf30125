"""Loads the operator's own code, which only the config can name."""

import os
import sys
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
        if module.endswith(".py"):
            hint = "leave out `.py`"
        raise ConfigError(f"cannot import {import_path} ({error}); {hint}") from None
