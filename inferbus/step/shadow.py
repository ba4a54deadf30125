"""The handler of a shadow, which reads its step's topics in a group of its own. No I/O.

It writes one record for each request that it takes, and never a hop, a reply, a dead letter or anything else.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from msgspec.structs import replace

from inferbus.engine.decide.offsets import PartitionOffsets
from inferbus.engine.request import Attempt, Plan, Request
from inferbus.kafka.records import Record
from inferbus.payload.media import Body
from inferbus.step.formats.format import Inference
from inferbus.step.handler import StageHandler
from inferbus_schemas import headers as h

NOT_COPIED = "not copied"


class Shadow(NamedTuple):
    name: str
    copies: Callable[[bytes], bool]  # says whether a key is within its share
    may_serve: Callable[[Attempt], bool]
    is_of_a_branch: bool


class ShadowHandler(StageHandler):
    def __init__(self, shadow: Shadow, *parts: Any, **options: Any) -> None:
        """The other arguments are those of `StageHandler`, whose decoder must not prepare."""
        super().__init__(*parts, **options)
        self._shadow = shadow
        self._passes_on_as_is = False  # its results name it

    def admit(self, partition: PartitionOffsets, records: Sequence[Record], now_ms: int) -> Plan:
        """Admits the shadow's share of the records. It chooses before it decodes, so that the others cost little."""
        copied, passed = [], []
        for record in records:
            if self._shadow.copies(record.key or h.find(record.headers, h.ID) or b"%d" % record.offset):
                copied.append(record)
            else:
                passed.append(Request(record, partition, b"", 0, skipped_as=NOT_COPIED))
        plan = super().admit(partition, copied, now_ms)
        plan.ended += passed
        return plan

    def _plan(self, requests: list[Inference], now_ms: int) -> Plan:
        for request in requests:
            # It may lag as far as it likes, and a sender is not told of it.
            request.deadline_ms = request.reply_to = request.reply_partition = None
            if not self._is_copied(request):
                request.answer, request.needs, request.skipped_as, request.is_relayed = None, None, NOT_COPIED, False
        return super()._plan(requests, now_ms)

    def _is_copied(self, request: Inference) -> bool:
        if request.skipped_as:
            return False
        if request.needs is not None or (request.timings[-1:] and request.timings[-1].variant == self._shadow.name):
            return True
        attempt = Attempt(request, request.partition, request.query, None, request.known)
        return not request.answer and self._shadow.may_serve(attempt)

    def _take_answer(self, request: Inference, attempt: Attempt, now_ms: int) -> None:
        timings = attempt.timings_at(self._flow.names[self._index], now_ms)
        attempt.timings = [replace(timing, variant=self._shadow.name) for timing in timings]
        super()._take_answer(request, attempt, now_ms)

    def _leave(self, request: Inference, answer: Body) -> None:
        """Where the real request would go on, to a join or to another stage, the outcome is the shadow's own answer."""
        if self._shadow.is_of_a_branch:
            return
        known = request.known
        super()._leave(request, answer)
        if request.next_stage:
            request.answer, request.next_stage = self._flow.reshape(self._index, known, answer)[0], None
