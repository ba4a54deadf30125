"""Topics that a service can do without, so that an upgrade needs no new rights. It says once what it then lacks."""

import asyncio
import logging
from collections.abc import Mapping

from inferbus.config import KafkaSettings
from inferbus.config.steps import CONTROL_CONFIG
from inferbus.errors import InferbusError
from inferbus.kafka.connect import Admin, at_start
from inferbus.kafka.errors import FORBIDDEN, MAY_NOT_USE_TOPIC, KafkaError, explain
from inferbus.kafka.groups import committed_offsets
from inferbus.kafka.reader import open_reader
from inferbus.kafka.records import TopicPartition
from inferbus.kafka.topics import OwnTopics, exists
from inferbus.service.control import Control

log = logging.getLogger(__name__)

NO_CONTROL = "running without `inferbus pause`, `resume`, `cancel` and `traffic`, or a copy of its commits"
AFTER_FAILURE, AFTER_REFUSAL = 0.5, 30.0  # the waits before reading the control topic again


class OptionalTopics:
    def __init__(self, admin: Admin, kafka: KafkaSettings, own: OwnTopics) -> None:
        self.admin = admin
        self._kafka = kafka
        self._own = own
        self._lacking: set[str] = set()

    async def offer(self, topic: str, config: Mapping[str, str], otherwise: str) -> bool:
        """Creates the topic if it can, and says whether it is there."""
        try:
            await at_start(self._kafka, lambda: self._own.add(topic, config))
        except InferbusError as error:
            self._do_without(topic, f"{otherwise}: {error}")
            return False
        return True

    async def may_join(self, topic: str, group: str, otherwise: str) -> bool:
        try:
            await committed_offsets(self.admin, group, [TopicPartition(topic, 0)])
        except FORBIDDEN as error:
            self._do_without(group, f"{otherwise}: {explain(error)}")
            return False
        except KafkaError:
            pass  # the engine will wait it out
        return True

    async def has(self, topic: str) -> bool:
        return await at_start(self._kafka, lambda: exists(self.admin, topic))

    async def listen(self, control: Control) -> None:
        """Reads the control topic for ever. The topic, or the right to it, may come later."""
        while True:
            try:
                if await self.offer(control.topic, CONTROL_CONFIG, NO_CONTROL):
                    await self._read(control)
                    log.warning(
                        "%s has been made anew, so any pause, cancel or share that it held is gone", control.topic
                    )
                    continue
            except MAY_NOT_USE_TOPIC as error:
                self._do_without(control.topic, f"{NO_CONTROL}: {explain(error)}")
            except (KafkaError, InferbusError, TimeoutError) as error:
                log.debug("cannot read %s yet: %r", control.topic, error)
                control.why_unread = str(error) or "Kafka does not answer"
                await asyncio.sleep(AFTER_FAILURE)
                continue
            control.is_awaited = False
            await asyncio.sleep(AFTER_REFUSAL)

    async def _read(self, control: Control) -> None:
        """Returns if the topic is made anew."""
        async with open_reader(self.admin, self._kafka, control.topic) as reader:
            control.start_over()
            ends = await reader.end_offsets()
            async for records in reader.between(await reader.first_offsets(), ends):
                control.hear(records)
            control.caught_up()
            furthest = sum(ends.values())
            async for records in reader.follow(ends, beat=2):
                control.hear(records)
                if (position := sum((await reader.positions()).values())) < furthest:
                    return
                furthest = position

    def _do_without(self, topic: str, why: str) -> None:
        if topic not in self._lacking:
            log.warning("%s", why)
        self._lacking.add(topic)
