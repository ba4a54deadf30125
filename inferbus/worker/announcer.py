"""Announces each request when its first call begins, for `inferbus result`."""

from collections import deque
from typing import cast

import msgspec

from inferbus.engine.ports import Observer, Writer
from inferbus.engine.request import Call
from inferbus.kafka.records import Message
from inferbus.runtime.clock import epoch_ms
from inferbus.runtime.waits import WakeUp
from inferbus.step.formats.format import Inference
from inferbus_schemas import headers as h
from inferbus_schemas.started import Started

MAX_WAITING = 10_000


class Announcer(Observer):
    """An announcement gets one try, and no outcome or offset waits for it."""

    def __init__(self, model: str, topic: str) -> None:
        self._model = model
        self._topic = topic
        self._waiting: deque[Message] = deque(maxlen=MAX_WAITING)
        self._has_news = WakeUp()

    def calling(self, call: Call) -> None:
        now_ms = epoch_ms()
        for request in cast(list[Inference], [attempt.request for attempt in call.batch]):
            if not (request.is_announced or request.timings):
                request.is_announced = True
                value = msgspec.json.encode(Started(h.as_text(request.id), self._model, now_ms))
                self._waiting.append(Message(self._topic, request.id, value, [(h.ID, request.id)]))
        self._has_news.set()

    async def run(self, writer: Writer) -> None:
        while True:
            await self._has_news.sleep()
            messages = list(self._waiting)
            self._waiting.clear()
            await writer.write(messages)
