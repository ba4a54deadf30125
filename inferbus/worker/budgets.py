"""Makes a service's budgets, and carries what they tell other replicas over `PREFIX.NAME.budget`."""

import asyncio
import logging
import secrets
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from hashlib import blake2b

import msgspec

from inferbus.backends.decide.shared_limit import REPORT_INTERVAL, SharedLimit
from inferbus.backends.decide.spending import Budget
from inferbus.config.inheritance import origin_of
from inferbus.engine.ports import Writer
from inferbus.errors import InferbusError
from inferbus.kafka.errors import MAY_NOT_USE_TOPIC, KafkaError, explain
from inferbus.kafka.records import Message, Record
from inferbus.protocols.base import ModelProtocol
from inferbus.protocols.limits import REQUESTS, TOKENS
from inferbus.runtime.clock import epoch_ms
from inferbus.runtime.waits import WakeUp
from inferbus.telemetry import metrics
from inferbus_schemas.budget import Spending

log = logging.getLogger(__name__)

BUDGET_ALONE = "each replica keeps the budget by itself, so together they may spend more"
SHADOW_PRIORITY = -(10**6)
RETRY_INTERVAL = 1.0
HISTORY_MS = 70_000

_SPENDING = msgspec.json.Decoder(Spending)


class Budgets:
    def __init__(self, name: str, stage: str) -> None:
        self._name, self._stage = name, stage
        self._limits: list[tuple[SharedLimit, str, Callable[[], None]]] = []  # each with its unit, and whom to wake
        self._has_changed = WakeUp()
        self._is_alone = False

    def __bool__(self) -> bool:
        return bool(self._limits)

    def for_model(self, protocol: ModelProtocol, wake: Callable[[], None], *, is_shadow: bool) -> Budget | None:
        """A step's variants and branches share a budget if they have the same one and the same server."""
        settings, limits = protocol.settings, {}
        server = blake2b(
            repr(settings.function or settings.mlflow or settings.fleet or origin_of(settings.url)).encode(),
            digest_size=6,
        ).hexdigest()
        for unit, limit in ((TOKENS, settings.tokens_per_minute), (REQUESTS, settings.requests_per_minute)):
            if limit:
                limits[unit] = SharedLimit(f"{self._stage}/{server}/{unit}/{limit}", limit, secrets.token_hex(6))
                self._limits.append((limits[unit], unit, wake))
        if not limits and protocol.rate_limits is None:
            return None
        budget = Budget(limits, protocol.rate_limits, SHADOW_PRIORITY if is_shadow else 0)
        budget.on_change = self._has_changed.set
        return budget

    def go_alone(self) -> None:
        self._is_alone = True

    async def tell(self, writer: Writer, topic: str) -> None:
        while True:
            await self._has_changed.sleep(REPORT_INTERVAL)
            now = epoch_ms() / 1000
            reports = [report for limit, *_ in self._limits if (report := limit.report(now))]
            for limit, unit, _ in self._limits:
                metrics.BUDGET_USED.labels(self._name, self._stage, unit).set(limit.used(now) / limit.limit)
            if self._is_alone:
                self._hear(reports)
            elif reports:
                messages = [Message(topic, each.spender.encode(), msgspec.json.encode(each), []) for each in reports]
                for _, error in await writer.write(messages):  # one that is not written is asked for again
                    self._note(error)

    async def listen(self, follow: Callable[[int], Awaitable[AsyncIterator[list[Record]]]]) -> None:
        while not self._is_alone:
            try:
                async for records in await follow(epoch_ms() - HISTORY_MS):
                    for record in records:
                        with suppress(ValueError, RecursionError):
                            self._hear([_SPENDING.decode(record.value or b"")])
            except (KafkaError, InferbusError, TimeoutError) as error:
                self._note(error)
                await asyncio.sleep(RETRY_INTERVAL)

    def _hear(self, reports: list[Spending]) -> None:
        for report in reports:
            for limit, _, wake in self._limits:
                if limit.name == report.budget:
                    limit.hear(report, epoch_ms() / 1000)
                    wake()
            self._has_changed.set()

    def _note(self, error: Exception) -> None:
        if isinstance(error, MAY_NOT_USE_TOPIC) and not self._is_alone:
            log.warning("%s: %s", BUDGET_ALONE, explain(error))
            self.go_alone()
