"""The one list of the topics that a name may have, as `PREFIX.NAME.KIND`, and how to tell them from other names'."""

from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple


class Kind(NamedTuple):
    config: Mapping[str, str] = {}  # to create it with. inferbus reads `partitions` itself.
    holds_copies: bool = True  # of requests or answers, so that `retention` applies
    has_family: bool = False  # `KIND.ANYTHING` is of this kind too


_COMPACTED = {"partitions": "1", "cleanup.policy": "compact", "segment.ms": "3600000"}
# The last counts of each minute stay for a week, and those of each second for a short while.
_ACTIVITY = _COMPACTED | {
    "cleanup.policy": "compact,delete",
    "retention.ms": str(7 * 86_400_000),
    "segment.ms": "900000",
    "min.compaction.lag.ms": "1800000",
    "min.cleanable.dirty.ratio": "0.1",
}

OWN_TOPICS = {
    "requests": Kind(has_family=True),
    "results": Kind(),
    "dead-letter": Kind(),
    "replies": Kind(has_family=True),
    "rows": Kind(),
    "started": Kind(),
    "stage": Kind(has_family=True),
    "shadow": Kind(),
    "batch": Kind(has_family=True),  # those of a job that runs its own forwarder
    "usage": Kind(),
    "hook": Kind({"max.message.bytes": str(16 * 2**20)}, has_family=True),  # a record holds both bodies
    "chunks": Kind({"partitions": "1", "retention.ms": "600000", "segment.ms": "600000"}),
    "latency": Kind({"retention.ms": "3600000", "segment.ms": "3600000"}, holds_copies=False),
    "budget": Kind({"partitions": "1", "retention.ms": "600000", "segment.ms": "600000"}, holds_copies=False),
    "activity": Kind(_ACTIVITY, holds_copies=False),
    "replayed": Kind({"partitions": "1", "retention.ms": "-1"}, holds_copies=False),
    "checkpoints": Kind(_COMPACTED | {"segment.ms": "600000"}, holds_copies=False),  # every transaction writes to it
    "control": Kind(_COMPACTED, holds_copies=False),
}
# What follows a name's group in those of its other readers, each with whether more follows that.
OWN_GROUPS = {"stage": True, "shadow": True, "hook": True, "batch": True, "rescore": True, "replay": False}


def kind_of(topic: str, stem: str) -> str | None:
    """Returns the kind that the topic would be of, if it were of the name whose topics start with `stem`."""
    kind, dot, _ = topic.removeprefix(f"{stem}.").partition(".")
    is_own = topic.startswith(f"{stem}.") and kind in OWN_TOPICS and (not dot or OWN_TOPICS[kind].has_family)
    return kind if is_own else None


def is_group_of(group: str, own: str) -> bool:
    """Says whether the group is the one named `own`, or that of one of its stages, shadows, hooks or commands."""
    kind, dot, _ = group.removeprefix(f"{own}.").partition(".")
    return group == own or (group.startswith(f"{own}.") and OWN_GROUPS.get(kind) == bool(dot))


def longer_stems(stem: str, topics: Collection[str]) -> Iterator[str]:
    """Yields the stem of each other name on the cluster that begins with this one, as `fraud.v2` does with `fraud`."""
    for topic in topics:
        other, _, kind = topic.rpartition(".")
        has_pair = kind == "requests" and f"{other}.results" in topics and kind_of(topic, stem) != "batch"
        if (kind == "control" or has_pair) and other.startswith(f"{stem}."):
            yield other
