"""What the replicas that share a budget tell each other, on `PREFIX.NAME.budget`. Format 1."""

from msgspec import Struct


class Want(Struct, frozen=True):
    """The call that a spender is waiting to make."""

    priority: int
    since: float  # epoch seconds, as all times here
    amount: float


class Spending(Struct):
    """All that the others need to know of one spender. It replaces that spender's earlier records."""

    budget: str
    spender: str
    number: int
    at: float
    total: float  # since it started
    recent: list[tuple[int, float]]  # what the calls that began in each second of the last minute have cost
    reserved: float = 0.0  # what it may spend before it writes again
    want: Want | None = None
    format: int = 1
