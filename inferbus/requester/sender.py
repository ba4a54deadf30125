"""Writes callers' messages to Kafka, in one round for all that came while the last was under way."""

import asyncio
from math import ceil
from time import monotonic

from inferbus.errors import InferbusError, TooLarge
from inferbus.kafka.errors import INVALID, MAY_NOT_USE_TOPIC, TOO_LARGE
from inferbus.kafka.records import Message
from inferbus.kafka.writer import Writer, explain_unwritten

RETRY_FOR, RETRY_INTERVAL = 3.0, 0.1
TIMER_STEP = 0.1

Unsent = list[tuple[Message, InferbusError]]

_FINAL = (*TOO_LARGE, *INVALID, MAY_NOT_USE_TOPIC)


class Sender:
    def __init__(self, writer: Writer) -> None:
        self._writer = writer
        self._queues: dict[str, list[Message]] = {}  # each topic's has a task, for as long as it is here
        self._tasks: set[asyncio.Task[None]] = set()
        self._due: dict[int, list[asyncio.Future[None]]] = {}  # by the step of the clock at which they time out

    def send(self, message: Message, patience: float | None = None) -> asyncio.Future[None]:
        """Returns a future that is done once the broker has the message. One that is cancelled in time is not sent.

        It fails with TimeoutError after `patience`, or up to a tenth of a second later.
        """
        future: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        message.origin = future
        if message.topic not in self._queues:
            self._queues[message.topic] = []
            self._tasks.add(task := asyncio.create_task(self._drain(message.topic)))
            task.add_done_callback(self._tasks.discard)
        self._queues[message.topic].append(message)
        if patience is not None:
            self._time(future, patience)
        return future

    def _time(self, future: asyncio.Future[None], patience: float) -> None:
        """One timer serves all that are due together, since one for each would cost a twentieth of a submit."""
        loop = future.get_loop()
        if (step := ceil((loop.time() + patience) / TIMER_STEP)) not in self._due:
            self._due[step] = []
            loop.call_at(step * TIMER_STEP, self._time_out, step)
        self._due[step].append(future)

    def _time_out(self, step: int) -> None:
        for future in self._due.pop(step):
            if not future.done():
                future.set_exception(TimeoutError())

    async def send_all(self, messages: list[Message]) -> Unsent:
        """Makes one round, and returns what was not written. It retries the same batches, so nothing is repeated."""
        give_up_at = monotonic() + RETRY_FOR
        unsent: Unsent = []
        while messages:
            unwritten, messages = await self._writer.write(messages), []
            for message, error in unwritten:
                if isinstance(error, _FINAL) or monotonic() >= give_up_at:
                    kind = TooLarge if isinstance(error, TOO_LARGE) else InferbusError
                    unsent.append((message, kind(explain_unwritten(message, error))))
                else:
                    messages.append(message)
            if messages:
                await asyncio.sleep(RETRY_INTERVAL)
        return unsent

    def close(self) -> None:
        for task in self._tasks:
            task.cancel()

    async def _drain(self, topic: str) -> None:
        messages: list[Message] = []
        try:
            while messages := [message for message in self._queues[topic] if not message.origin.done()]:
                self._queues[topic] = []
                for message, error in await self.send_all(messages):
                    _fail([message], error)
                for message in messages:
                    if not message.origin.done():
                        message.origin.set_result(None)
        except Exception as error:
            _fail(messages, error)
        finally:
            _fail([*messages, *self._queues.pop(topic)], InferbusError("it was closed before Kafka had the request"))


def _fail(messages: list[Message], error: Exception) -> None:
    for message in messages:
        if not message.origin.done():
            message.origin.set_exception(error)
