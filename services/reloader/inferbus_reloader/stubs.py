"""Lets the official stubs load without the rest of TensorFlow."""

import sys
from importlib.util import find_spec, module_from_spec


def skip_tensorflow() -> None:
    """The stubs need only its message types. Starting it takes ten seconds and 500 MB.

    Afterwards `import tensorflow` gives an empty package, so this is for a process that runs no code of the user's.
    """
    if "tensorflow" not in sys.modules and (spec := find_spec("tensorflow")):
        sys.modules["tensorflow"] = module_from_spec(spec)
