import asyncio

import pytest
from aiokafka.errors import UnknownTopicOrPartitionError
from aiokafka.partitioner import murmur2
from hypothesis import given
from hypothesis import strategies as st

from inferbus.config import KafkaSettings
from inferbus.kafka.connect import open_producer
from inferbus.kafka.writer import partition_for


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


@given(st.binary(max_size=80), st.integers(1, 1000))
def test_a_key_goes_where_the_port_of_javas_partitioner_sends_it(key, partitions):
    assert partition_for(key, partitions) == (murmur2(key) & 0x7FFFFFFF) % partitions
