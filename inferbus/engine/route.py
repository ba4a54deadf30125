"""What a service tells the engine: how to read a record, and what to write for it."""

from collections.abc import Sequence

from inferbus.engine.decide.deadlines import Deadlines
from inferbus.engine.request import Batch, Outcome
from inferbus.formats.decoder import Intake
from inferbus.formats.encoder import Outlet
from inferbus.formats.flat_rows import row_message
from inferbus.kafka.errors import TOO_LARGE
from inferbus.kafka.records import Message


class Route:
    def __init__(self, intake: Intake, outlet: Outlet, deadlines: Deadlines | None = None) -> None:
        # Every record becomes a request. One that needs no call comes with its answer.
        self.read = intake.read
        # All of an outcome's messages are acknowledged before its offset may be committed.
        self.messages = outlet.messages
        self.outlet = outlet
        self.deadlines = deadlines or Deadlines()

    def announcements(self, batch: Batch, now_ms: int) -> list[Message]:
        """What to write when a call begins."""
        return []

    def follow_ups(self, outcomes: Sequence[Outcome], now_ms: int) -> list[Message]:
        """What to write once these outcomes are final, still before their offsets. Each names its `origin`."""
        if not (topic := self.outlet.topics.rows):
            return []
        ended = (outcome for outcome in outcomes if not outcome.handed_on)
        return [row_message(topic, outcome, self.outlet.result(outcome, now_ms)) for outcome in ended]

    def amend(self, outcome: Outcome, message: Message, error: Exception, now_ms: int) -> list[Message] | None:
        """What to write in place of a message that was not written. None means to try it again."""
        if message.topic != self.outlet.topics.rows:
            return self.outlet.amend(outcome, message, error, now_ms)
        shorter = row_message(message.topic, outcome, self.outlet.result(outcome, now_ms), brief=True)
        return (
            [shorter]
            if isinstance(error, TOO_LARGE) and len(shorter.value or b"") < len(message.value or b"")
            else None
        )
