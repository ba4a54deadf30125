"""Commit metadata, format 1: which offsets above the committed one are already finished.

`inferbus/1 100 2,40,1,7` goes with committed offset 100. The numbers are run lengths, unfinished
and finished in turn: 100-101 are unfinished, 102-141 finished, 142 unfinished, 143-149 finished.
"""

import re
from collections.abc import Iterable

MAX_LENGTH = 4096  # the broker's default for offset.metadata.max.bytes

_FORMAT = re.compile(r"inferbus/1 (\d{1,19}) (\d{1,19},\d{1,19}(?:,\d{1,19},\d{1,19})*)", re.ASCII)


def encode(offset: int, finished: Iterable[range], max_length: int = MAX_LENGTH) -> str:
    """Ranges that do not fit are left out, which repeats their requests and loses none."""
    prefix = f"inferbus/1 {offset} "
    room = max_length - len(prefix)
    pairs: list[str] = []
    for run in finished:
        pair = f"{run.start - offset},{run.stop - run.start}"
        room -= len(pair) + 1
        if room < 0:
            break
        pairs.append(pair)
        offset = run.stop
    return prefix + ",".join(pairs) if pairs else ""


def decode(offset: int, metadata: str | None) -> list[range]:
    """Returns the finished offsets that metadata names.

    Metadata from another program, or written for another offset, claims nothing.
    """
    match = _FORMAT.fullmatch(metadata or "")
    if not match or int(match[1]) != offset:
        return []
    lengths = [int(number) for number in match[2].split(",")]
    finished = []
    for unfinished, length in zip(lengths[::2], lengths[1::2], strict=True):
        finished.append(range(offset + unfinished, offset + unfinished + length))
        offset += unfinished + length
    return [run for run in finished if run]


def count_within(finished: Iterable[range], offsets: range) -> int:
    return sum(len(range(max(run.start, offsets.start), min(run.stop, offsets.stop))) for run in finished)
