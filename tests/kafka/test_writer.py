import asyncio

import pytest
from aiokafka.errors import UnknownTopicOrPartitionError
from aiokafka.partitioner import murmur2
from hypothesis import given
from hypothesis import strategies as st

from inferbus.config import KafkaSettings
from inferbus.kafka.connect import open_producer
from inferbus.kafka.records import Message
from inferbus.kafka.writer import Writer, partition_for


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


def test_only_idle_topics_are_forgotten_so_no_write_takes_its_topic_for_missing(bus, kafka, monkeypatch):
    monkeypatch.setattr("inferbus.kafka.writer.IDLE_TOPIC_KEPT", 0)
    topics = [bus.topic(f"replies.{n}") for n in range(8)]
    for topic in topics:
        bus.create(topic)

    async def write():
        async with open_producer(KafkaSettings(bootstrap=kafka.bootstrap), fail_fast=True) as producer:
            writer = Writer(producer)

            async def write_to(topic):
                return [each for _ in range(20) for each in await writer.write([Message(topic, None, b"1", [])])]

            assert not any(await asyncio.gather(*map(write_to, topics)))
            await write_to(topics[0])
            await producer.client.force_metadata_update()
            assert producer.client.cluster.topics() == {topics[0]}

    asyncio.run(write())


@given(st.binary(max_size=80), st.integers(1, 1000))
def test_a_key_goes_where_the_port_of_javas_partitioner_sends_it(key, partitions):
    assert partition_for(key, partitions) == (murmur2(key) & 0x7FFFFFFF) % partitions
