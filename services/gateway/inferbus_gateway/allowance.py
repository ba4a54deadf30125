"""Shares a limit among the tokens, so that none can take what another needs. No I/O."""

from collections.abc import Callable
from dataclasses import dataclass


class Allowance:
    """Half of the limit is set aside for the owners in equal parts, and the rest is for whoever comes first."""

    def __init__(self, limit: int, count_owners: Callable[[], int]) -> None:
        self.limit, self._count_owners = limit, count_owners
        self._held = dict[str, int]()

    def has_room(self, owner: str, more: int, already: int) -> bool:
        """Says whether a call may have more. One that is larger than the limit passes if it crowds out no other."""
        owners = max(1, self._count_owners())
        own_part, held = self.limit // (2 * owners), self._held.get(owner, 0)
        if held + more <= own_part:
            return True
        borrowed = sum(max(0, amount - own_part) for other, amount in self._held.items() if other != owner)
        is_alone = held == already and not borrowed
        return is_alone or borrowed + held + more - own_part <= self.limit - own_part * owners

    def add(self, owner: str, amount: int) -> None:
        if held := self._held.pop(owner, 0) + amount:
            self._held[owner] = held


@dataclass(slots=True)
class Claim:
    """What one call holds of an allowance."""

    allowance: Allowance
    owner: str
    amount: int = 0

    def fits(self, amount: int) -> bool:
        return amount <= self.amount or self.allowance.has_room(self.owner, amount - self.amount, self.amount)

    def hold(self, amount: int) -> None:
        """Holds that much from now on, whether or not it fits."""
        if amount != self.amount:
            self.allowance.add(self.owner, amount - self.amount)
            self.amount = amount
