"""Which dead letters have been replayed, on `PREFIX.NAME.replayed`. Format 1."""

from msgspec import Struct


class Replayed(Struct):
    """Some letters of one partition. `runs` holds each run's first offset and its length."""

    topic: str
    partition: int
    runs: list[tuple[int, int]]
    newest_ms: int  # a later letter at one of these offsets is another's, in a topic that was made anew
    format: int = 1


class Claim(Struct):
    """A replay asks for its turn, or says that it has ended. One that is not repeated runs out."""

    letters: str  # the topic that it replays
    token: str
    has_ended: bool = False
    format: int = 1
