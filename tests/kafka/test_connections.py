import asyncio

import pytest
import uvloop
from aiokafka.errors import KafkaConnectionError
from aiokafka.protocol.metadata import MetadataRequest

from inferbus.config import KafkaSettings
from inferbus.kafka.connect import open_admin, open_producer
from inferbus.kafka.errors import UnstableOffsetCommit
from inferbus.kafka.groups import committed_offsets
from inferbus.kafka.records import TopicPartition


@pytest.mark.parametrize("turns", range(4))
def test_a_request_just_after_its_socket_broke_is_a_connection_error(kafka, turns):
    """aiokafka learns of a reset a few turns of the loop later than the socket does."""

    async def main():
        async with open_producer(KafkaSettings(bootstrap=kafka.bootstrap)) as producer:
            connection = await producer.client._get_conn(producer.client.get_random_node())
            connection._writer.transport.abort()
            for _ in range(turns):
                await asyncio.sleep(0)
            with pytest.raises(KafkaConnectionError):
                await connection.send(MetadataRequest([]))
            assert (await producer.client.fetch_all_metadata()).brokers()

    uvloop.run(main())


def test_a_stable_offset_is_refused_while_a_transaction_may_change_it(bus):
    async def main():
        kafka, at = KafkaSettings(bootstrap=bus.bootstrap), TopicPartition(bus.requests, 0)
        async with open_admin(kafka) as admin, open_producer(kafka, bus.name) as producer:
            await producer.begin_transaction()
            await producer.send_offsets_to_transaction({at: (5, "")}, bus.name)
            assert await committed_offsets(admin, bus.name, [at]) == {}
            with pytest.raises(UnstableOffsetCommit):
                await committed_offsets(admin, bus.name, [at], stable=True)
            await producer.abort_transaction()

    bus.create(bus.requests)
    asyncio.run(main())
