"""What a seed draws: a name's shape, its records and its faults. A new feature joins here, and in the reference."""

from dataclasses import dataclass, replace
from random import Random

FAULTS = "kill", "stop", "join", "outage", "outage", "pause", "refusal", "cut off", "store outage"


@dataclass(frozen=True)
class Stage:
    name: str
    kind: str  # plain, each, all or first
    skips_odd: bool  # its `when` leaves out odd requests
    roles: tuple[str, ...]  # of its variants
    variants_on_branch: bool
    has_own_shape: bool  # its variants have their own `input` and `output`
    max_batch: int
    is_prompted: bool = False  # a plain stage's model is a language model


@dataclass(frozen=True)
class Record:
    id: str
    key: str | None
    n: int | None  # None for a tombstone
    is_event: bool
    is_open: bool = True  # `source.when` admits it
    is_large: bool = False  # its body is in the payload store
    asks_to_emit: bool = False
    queue: str | None = None


@dataclass(frozen=True)
class Plan:
    seed: int
    stages: tuple[Stage, ...]
    is_pipeline: bool
    has_source: bool
    is_table: bool
    ordering: str | None
    delivery: str
    has_queues: bool
    has_store: bool
    keeps_only_failures: bool
    max_pending: int
    records: tuple[Record, ...]
    faults: tuple[str, ...]
    cancelled: frozenset[str]
    emits_items: bool = False
    has_budget: bool = False
    caps_bulk: bool = False
    rescores_before: int | None = None  # the fault at which a rescore is ordered

    @property
    def has_envelope(self):
        return self.is_table and self.seed % 3 == 0

    @property
    def has_references(self):
        """Whether `dead_letters` is `reference`."""
        return self.has_source and self.seed % 5 == 0

    @property
    def is_ordered(self):
        """Whether the order of a key's outcomes is promised."""
        if self.has_source:
            return self.ordering != "none"
        return self.ordering == "output" or (self.ordering in ("key", "partition") and len(self.stages) == 1)


def draw_plan(seed):
    dice = Random(seed)

    def maybe(chance=0.5):
        return dice.random() < chance

    is_pipeline, has_source, has_queues, has_store = maybe(0.65), maybe(0.65), maybe(0.3), maybe(0.3)
    stages = tuple(
        Stage(
            f"s{index}",
            dice.choice(["plain", "plain", "each", "all", "first"]) if is_pipeline else "plain",
            is_pipeline and maybe(0.3),
            tuple(role for role in ("canary", "fallback", "shadow") if maybe(0.35 if role == "fallback" else 0.2)),
            maybe(),
            maybe(),
            dice.choice([1, 4]),
            is_prompted=(seed + index) % 4 == 0,
        )
        for index in range(dice.randint(1, 3) if is_pipeline else 1)
    )
    records = []
    for n in range(30):
        key = dice.choice(["a", "b", "c", "d", "e", "f", None])
        if has_source and maybe(0.8):
            records.append(Record(str(n), key, None if maybe(0.15) else n, True, is_open=maybe(0.85)))
        else:
            own = {"is_large": has_store and maybe(), "queue": "bulk" if has_queues and maybe() else None}
            records.append(Record(str(n), key and f"own {key}", n, False, asks_to_emit=maybe(), **own))
    plan = Plan(
        seed,
        stages,
        is_pipeline,
        has_source,
        has_source and maybe(0.6),
        dice.choice([None, None, None, "none", "output", "key", "partition"]),
        dice.choice(["at-least-once", "exactly-once"]),
        has_queues,
        has_store,
        has_source and maybe(0.3),
        dice.choice([8, 1000]),
        tuple(records),
        tuple(dice.choices(FAULTS, k=dice.randint(0, 3))),
        frozenset(record.id for record in records if not record.is_event and maybe(0.1)),
    )
    if plan.is_table:
        plan = replace(plan, emits_items=maybe(), rescores_before=dice.choice([None, *range(len(plan.faults) + 1)]))
    return replace(plan, has_budget=maybe(0.15), caps_bulk=maybe())
