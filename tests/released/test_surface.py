"""No release may lose what an earlier one had. The `.txt` files are named by commit, and never edited."""

import inspect
from pathlib import Path
from pkgutil import resolve_name

import pytest

from tests.released.surface import without_names

RELEASES = pytest.mark.parametrize("release", sorted(Path(__file__).parent.glob("*.txt")), ids=lambda path: path.stem)


def still_works(name, *arguments):
    """It imports, and takes the same arguments in the same order. Any that were added are optional."""
    try:
        found = resolve_name(name)
    except (ImportError, AttributeError):
        return False
    parameters = list(inspect.signature(found).parameters.values()) if arguments else []
    kept, added = parameters[: len(arguments)], parameters[len(arguments) :]
    return tuple(each.name for each in kept) == arguments and all(each.default is not each.empty for each in added)


@RELEASES
def test_every_released_command_flag_key_metric_topic_header_and_route_is_still_there(release):
    released = {line for line in release.read_text().splitlines() if not line.startswith("name ")}
    assert len(released) > 100
    assert released - set(without_names()) == set()


@RELEASES
def test_every_released_name_still_imports_and_takes_its_arguments(release):
    released = [line.split()[1:] for line in release.read_text().splitlines() if line.startswith("name ")]
    assert len(released) > 50
    assert [name for name, *arguments in released if not still_works(name, *arguments)] == []
