"""Whether a call fits `tokens_per_minute`, `requests_per_minute` and what the server says that it has left."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from inferbus.backends.decide.shared_limit import MINUTE, POLL, SharedLimit
from inferbus.backends.decide.tokens import USUAL_RATIO, Estimator, usage_by_length
from inferbus.engine.request import Attempt, Call, Failure
from inferbus.payload.media import Body
from inferbus.protocols.limits import REQUESTS, TOKENS, RateLimit, Size, size_of
from inferbus.transport.faults import Cause
from inferbus_schemas.result import ErrorCode, Usage

SHORT_RESET = 10.0  # one that is this near is waited for, since some servers give nothing back before it
REMARK_AFTER = 5.0

_COST_NO_TOKENS = Cause.UNREACHABLE, Cause.REJECTED, Cause.OVERLOADED, Cause.DENIED


@dataclass(slots=True)
class _ServerLimit:
    said: RateLimit
    at: float
    spent: float  # by the calls that the server had not yet counted

    def wait(self, amount: float, now: float) -> float:
        limit, remaining, reset = self.said
        lacking = min(amount, limit or amount) - (remaining - self.spent)
        if lacking <= 0:
            return 0
        if limit and not (reset and reset <= SHORT_RESET):
            regained = (limit - remaining) / reset if reset and limit > remaining else limit / MINUTE
            return max(0.0, self.at + min(lacking / regained, reset or MINUTE) - now)
        return max(0.0, self.at + (reset or 1.0) - now)


class _Charge(NamedTuple):
    amounts: Mapping[str, float]  # by unit
    sizes: Sequence[Size]
    epoch: float
    is_blind: bool


class Budget:
    def __init__(
        self, limits: Mapping[str, SharedLimit], said: Mapping[str, RateLimit] | None, priority: int = 0
    ) -> None:
        """Both are by unit. The protocol keeps `said` up to date. `priority` is added to that of each queue."""
        self.limits = limits
        self.on_change: Callable[[], None] = lambda: None  # so that a report can go out
        self.held_until = 0.0
        self._said = {} if said is None else said
        self._priority = priority
        self._estimator = Estimator()
        self._servers: dict[str, _ServerLimit] = {}
        self._charges: dict[Call, _Charge] = {}
        self._short_of: tuple[str, float, float] | None = None  # in words, since when, and until when at least

    def refusal(self, attempt: Attempt) -> Failure | None:
        """Returns the failure of an attempt that could never fit."""
        if not (limit := self.limits.get(TOKENS)):
            return None
        if (needed := self._estimator.needed(size_of(attempt.query), _kind(attempt))) <= limit.limit:
            return None
        words = f"it needs about {needed:,.0f} tokens, and tokens_per_minute is {limit.limit:,.0f}"
        return Failure(ErrorCode.TOO_LARGE, f"{words}; shorten it, lower its max_tokens, or raise the budget")

    def admits(self, call: Call, now: float, now_ms: int) -> bool:
        """Charges the call if it fits. If not, `held_until` says when to ask again."""
        charge, priority = self._charge_for(call, now_ms / 1000), call.batch[0].partition.queue.priority
        waits = {
            f"its budget of {limit.limit:,.0f} {unit} a minute": limit.wait(
                charge.amounts[unit], priority + self._priority, charge.epoch
            )
            for unit, limit in self.limits.items()
        }
        waits |= {f"the server's limit on {u}": each.wait(charge.amounts[u], now) for u, each in self._servers.items()}
        if charge.is_blind and TOKENS in self.limits and any(each.is_blind for each in self._charges.values()):
            waits["the first answer, which shows how long answers are"] = POLL
        self.on_change()
        if any(waits.values()) and not call.is_probe:  # the breaker already spaces those
            cause = max(waits, key=waits.__getitem__)
            since = self._short_of[1] if self._short_of and now < self._short_of[2] else now
            self.held_until = now + waits[cause]
            self._short_of = cause, since, self.held_until + REMARK_AFTER / 2
            return False
        for unit, limit in self.limits.items():
            limit.spend(charge.amounts[unit], charge.epoch)
        for unit, server in self._servers.items():
            server.spent += charge.amounts[unit]
        self._charges[call] = charge
        return True

    def settle(self, call: Call, replies: Sequence[Body] = ()) -> None:
        """Corrects the call's charge. One that ended with no word of its cost keeps its estimate."""
        if not (charge := self._charges.pop(call, None)):
            return
        amounts, fault = dict(charge.amounts), call.fault
        if replies and charge.sizes:
            usages = [
                reply.usage or usage_by_length(size, len(reply.body))
                for size, reply in zip(charge.sizes, replies, strict=True)
            ]
            amounts[TOKENS] = sum(usage.total_tokens for usage in usages)
            self._learn(call, charge, usages)
        elif fault and fault.usage:
            amounts[TOKENS] = fault.usage.total_tokens
            self._learn(call, charge, [fault.usage] if len(charge.sizes) == 1 else [])
        elif fault and fault.cause in _COST_NO_TOKENS:
            amounts = {TOKENS: 0, REQUESTS: int(fault.cause is not Cause.UNREACHABLE)}
        for unit, limit in self.limits.items():
            limit.correct(amounts[unit] - charge.amounts[unit], charge.epoch)
        self.on_change()

    def hear_server(self, now: float) -> None:
        """Takes what the server's last reply said. The calls that still run may not be counted in that."""
        for unit, said in self._said.items():
            if unit not in self._servers or self._servers[unit].said is not said:
                running = sum(each.amounts[unit] for each in self._charges.values())
                self._servers[unit] = _ServerLimit(said, now, running)

    def remark(self, now: float) -> str | None:
        if self._short_of and self._short_of[1] + REMARK_AFTER <= now < self._short_of[2]:
            return f"requests are waiting for {self._short_of[0]}"
        return None

    def _charge_for(self, call: Call, epoch: float) -> _Charge:
        if not (TOKENS in self.limits or TOKENS in self._servers):
            tokens = USUAL_RATIO * sum([len(attempt.query.body) for attempt in call.batch])
            return _Charge({TOKENS: tokens, REQUESTS: 1}, (), epoch, is_blind=False)
        sizes = [size_of(attempt.query) for attempt in call.batch]
        kinds, in_flight = map(_kind, call.batch), len(self._charges)
        guesses = [self._estimator.estimate(size, kind, in_flight) for size, kind in zip(sizes, kinds, strict=True)]
        amounts = {TOKENS: sum(guess.tokens for guess in guesses), REQUESTS: 1}
        return _Charge(amounts, sizes, epoch, any(guess.is_blind for guess in guesses))

    def _learn(self, call: Call, charge: _Charge, usages: Sequence[Usage]) -> None:
        for attempt, size, usage in zip(call.batch, charge.sizes, usages, strict=False):
            self._estimator.learn(size, _kind(attempt), usage)


def _kind(attempt: Attempt) -> str:
    return attempt.partition.queue.name
