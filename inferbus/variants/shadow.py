"""The handler of a shadow, which reads its step's topics in a group of its own. No I/O.

It writes one record for each request that it takes, and never a hop, a reply, a dead letter or anything else.
"""

from collections.abc import Callable, Sequence
from typing import Any

from inferbus.engine.decide.offsets import PartitionOffsets
from inferbus.engine.request import Failure, Plan, Request
from inferbus.flow.handler import StageHandler
from inferbus.formats.format import Inference, Trail
from inferbus.kafka.records import Record
from inferbus.payload.media import Body
from inferbus.protocols.base import ModelProtocol, Query
from inferbus.variants.traffic import Traffic, may_serve, prepared_for
from inferbus_schemas import headers as h

NOT_COPIED = "not copied"


class ShadowHandler(StageHandler):
    def __init__(
        self, name: str, traffic: Traffic, protocol: ModelProtocol, main: ModelProtocol, *parts: Any, **options: Any
    ) -> None:
        """The rest is for a stage's handler, whose decoder must not prepare."""
        super().__init__(*parts, **options)
        self._name, self._protocol, self._main = name, protocol, main
        self._copies: Callable[[bytes], bool] = lambda key: traffic.copies(name, key)

    def admit(self, partition: PartitionOffsets, records: Sequence[Record], now_ms: int) -> Plan:
        """It chooses before it decodes, so that the other records cost little."""
        copied, passed, unread = [], [], Query(self._main.target, b"", "")
        for record in records:
            if self._copies(record.key or h.find(record.headers, h.ID) or b"%d" % record.offset):
                copied.append(record)
            else:
                passed.append(Request(record, partition, b"", 0, unread, skipped_as=NOT_COPIED))
        plan = super().admit(partition, copied, now_ms)
        plan.skipped = [*plan.skipped, *passed]
        return plan

    def _dispatch(self, requests: list[Inference], now_ms: int) -> Plan:
        for request in requests:
            # It may lag as far as it likes, and a sender is not told of it.
            request.deadline_ms = request.reply_to = request.reply_partition = None
            if request.stored_at or request.needs is not None:
                continue
            if request.answer or request.skipped_as or not may_serve(self._protocol, request.query, self._main):
                request.answer, request.skipped_as, request.stored_body = None, NOT_COPIED, None
                continue
            request.trail, request.variant = request.trail or Trail(), self._name
            try:
                request.query = prepared_for(self._protocol, request.query)
            except Exception as error:
                request.answer = Failure.of_unread(error, request.record)
        return super()._dispatch(requests, now_ms)

    def _leave(self, request: Inference, answer: Body) -> None:
        """Where the real request would go on to another stage, the shadow's outcome is its model's own answer."""
        super()._leave(request, answer)
        if request.next_topic:
            request.answer, request.next_topic = answer, None
