"""The double of what one service asks of Kafka. Every topic and group is allowed, and Kafka forgets no commit."""

import asyncio
from contextlib import nullcontext


class FakeCluster:
    def __init__(self, kafka):
        self._kafka = kafka
        self.connections = []

    async def connect(self, group, needs):
        self.connections.append(self._kafka.connect(group, own=needs.own_topics, in_order=needs.in_order))
        return self.connections[-1]

    async def offer(self, topic, config, otherwise):
        self._kafka.create(topic, int(config.get("partitions", 0)))
        return True

    async def may_join(self, topic, group, otherwise):
        return True

    async def has(self, topic):
        return topic in self._kafka.topics

    async def source_starts(self, step):
        return {}

    async def offsets_reached(self, step):
        return {at: offset for at, (offset, _) in self._kafka.groups[step.group].commits.items()}

    async def follow(self, topic, since_ms=None):
        logs = self._kafka.topics[topic].partitions
        return self._read(topic, [sum(not since_ms or each.timestamp < since_ms for each in log) for log in logs])

    async def lag_meter(self, topic, group):
        async def lag():
            return self._kafka.lag(group, topic)

        return lag

    async def listen(self, control):
        self._kafka.create(control.topic, 1)
        async for records in self._read(control.topic, [0]):
            control.hear(records)
            if control.is_awaited:
                control.caught_up()

    def upkeep(self, step, control, assemblies):
        return nullcontext()

    async def _read(self, topic, positions):
        logs = self._kafka.topics[topic].partitions
        while True:
            records = [record for log, position in zip(logs, positions, strict=True) for record in log[position:]]
            positions = [len(log) for log in logs]
            yield records
            await asyncio.sleep(0.05)
