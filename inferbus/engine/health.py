"""How a backend is. One that wraps others makes its own health out of theirs."""

from collections.abc import Iterable
from enum import IntEnum
from typing import NamedTuple


class State(IntEnum):
    """From the worst to the best."""

    STARTING = 0  # its server has not been asked yet, or its function has never loaded
    DOWN = 1  # it knows of an outage, and would only keep a request waiting
    FAILING = 2  # its calls keep failing, but it would try a request now
    UP = 3


class Health(NamedTuple):
    state: State
    problem: str | None = None  # why it is not serving
    remark: str | None = None  # trouble that it serves in spite of


WELL = Health(State.UP)


def joined(sentences: Iterable[str | None]) -> str | None:
    """Returns the distinct sentences as one text, or None if there are none."""
    return ". Also, ".join(dict.fromkeys(filter(None, sentences))) or None
