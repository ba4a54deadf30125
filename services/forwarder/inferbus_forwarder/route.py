"""A forwarder's route: its dialect, with announcements before a call and hooks after it."""

import logging
from collections.abc import Sequence

import msgspec

from inferbus.config.forwarder import CALLBACK
from inferbus.engine.request import Batch, Outcome
from inferbus.engine.route import Route
from inferbus.kafka.errors import REFUSED, TOO_LARGE
from inferbus.kafka.records import Message
from inferbus.kafka.writer import explain_unwritten
from inferbus.telemetry import metrics
from inferbus_forwarder.dialects.native import NativeIntake, NativeOutlet
from inferbus_forwarder.hooks.owed import Owed
from inferbus_schemas import headers as h
from inferbus_schemas.started import Started

log = logging.getLogger(__name__)


class ForwarderRoute(Route):
    def __init__(self, intake: NativeIntake, outlet: NativeOutlet) -> None:
        super().__init__(intake, outlet)
        self._track_started = outlet.settings.track_started
        self.owed = Owed(outlet)

    def announcements(self, batch: Batch, now_ms: int) -> list[Message]:
        if not self._track_started:
            return []
        topic, model = self.outlet.topics.started, self.outlet.model
        return [
            Message(
                topic,
                request.id,
                msgspec.json.encode(Started(h.as_text(request.id), model, now_ms)),
                [(h.ID, request.id)],
            )
            for request in batch
            if not request.start_ms
        ]

    def follow_ups(self, outcomes: Sequence[Outcome], now_ms: int) -> list[Message]:
        messages = super().follow_ups(outcomes, now_ms)
        for outcome in outcomes if self.owed.topics else ():
            try:
                messages += self.owed.messages(outcome, now_ms)
            except Exception:  # no request may end the service
                log.exception("the hooks miss request %r", h.as_text(outcome.request.id))
                for hook in self.owed.topics.values():
                    metrics.HOOK_OUTCOMES.labels(self.outlet.model, hook, "unwritten").inc()
        return messages

    def amend(self, outcome: Outcome, message: Message, error: Exception, now_ms: int) -> list[Message] | None:
        hook = self.owed.topics.get(message.topic)
        if hook is None:
            return super().amend(outcome, message, error, now_ms)
        if not isinstance(error, REFUSED):
            return None
        if isinstance(error, TOO_LARGE) and hook != CALLBACK:
            shorter = self.owed.event(outcome, now_ms, truncated=True)
            if len(shorter) < len(message.value or b""):
                return [msgspec.structs.replace(message, value=shorter)]
        # Waiting for a topic that refuses it would hold up every outcome behind this one.
        log.error(
            "hook %s misses request %r: %s", hook, h.as_text(outcome.request.id), explain_unwritten(message, error)
        )
        metrics.HOOK_OUTCOMES.labels(self.outlet.model, hook, "unwritten").inc()
        return []
