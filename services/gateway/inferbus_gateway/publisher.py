"""Writes callers' messages to Kafka, in one round for all that came while the last was under way."""

import asyncio
from time import monotonic

from inferbus.kafka.errors import REFUSED, TOO_LARGE
from inferbus.kafka.records import Message
from inferbus.kafka.writer import Writer, explain_unwritten
from inferbus_gateway.refusal import Refusal
from inferbus_gateway.shared import in_background

RETRY_FOR, RETRY_INTERVAL = 3.0, 0.1


class Publisher:
    def __init__(self, writer: Writer) -> None:
        self._writer = writer
        self._queues: dict[str, list[Message]] = {}  # each topic's has a task, for as long as it is here

    def publish(self, message: Message) -> asyncio.Future[None]:
        """It is done once the broker has acknowledged the message. One that is cancelled in time is not sent."""
        future: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        message.origin = future
        if message.topic not in self._queues:
            self._queues[message.topic] = []
            in_background(self._drain(message.topic))
        self._queues[message.topic].append(message)
        return future

    async def _drain(self, topic: str) -> None:
        try:
            while messages := [message for message in self._queues[topic] if not message.origin.done()]:
                self._queues[topic] = []
                await self._write(messages)
        finally:
            del self._queues[topic]

    async def _write(self, messages: list[Message]) -> None:
        """Tries again with the same messages, so that the broker knows one that it has already written."""
        give_up_at = monotonic() + RETRY_FOR
        while True:
            errors = {id(message): error for message, error in await self._writer.write(messages)}
            left = []
            for message in messages:
                error, future = errors.get(id(message)), message.origin
                if error and not isinstance(error, REFUSED) and monotonic() < give_up_at:
                    left.append(message)
                elif error and not future.done():
                    status = 413 if isinstance(error, TOO_LARGE) else 503
                    future.set_exception(Refusal(status, explain_unwritten(message, error)))
                elif not future.done():
                    future.set_result(None)
            if not (messages := left):
                return
            await asyncio.sleep(RETRY_INTERVAL)
