"""What a service tells the engine: how to read a record, and what to write for an outcome."""

from typing import Protocol

from inferbus.engine.ledger import Ledger
from inferbus.engine.request import Failure, Outcome, Request
from inferbus.kafka.records import Message, Record


class Route(Protocol):
    def read(self, record: Record, ledger: Ledger) -> tuple[Request, Failure | None]:
        """Every record becomes a request. One that cannot be sent comes with the reason."""

    def messages(self, outcome: Outcome, now_ms: int) -> list[Message]:
        """All of these are acknowledged before the request's offset may be committed."""

    def amend(self, outcome: Outcome, message: Message, error: Exception, now_ms: int) -> list[Message] | None:
        """What to write in place of a message that was not written. None means to try it again."""
