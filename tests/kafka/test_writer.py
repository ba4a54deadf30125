import asyncio

import pytest
from aiokafka.errors import UnknownTopicOrPartitionError

from inferbus.config import KafkaSettings
from inferbus.kafka.connect import open_producer


def test_a_batch_whose_topic_vanishes_while_it_waits_fails_at_once(bus, kafka):
    bus.create(bus.requests)

    async def write():
        async with open_producer(KafkaSettings(bootstrap=kafka.bootstrap), fail_fast=True) as producer:
            await producer.send_and_wait(bus.requests, b"first")
            batch = producer.create_batch()
            batch.append(key=None, value=b"second", timestamp=None)
            answer = await producer.send_batch(batch, bus.requests, partition=0)
            producer.client.cluster._partitions.clear()  # as the news of its deletion does, before the batch is sent
            await answer

    with pytest.raises(UnknownTopicOrPartitionError):
        asyncio.run(write())
