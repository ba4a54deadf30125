import asyncio

import pytest
import uvloop
from aiokafka.errors import KafkaConnectionError
from aiokafka.protocol.metadata import MetadataRequest

from inferbus.config import KafkaSettings
from inferbus.kafka.connect import open_producer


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
