import asyncio
import gc

import pytest
import uvloop
from aiokafka.errors import KafkaConnectionError
from aiokafka.protocol.metadata import MetadataRequest

from inferbus.config import KafkaSettings
from inferbus.kafka.connect import open_admin, open_client, open_consumer, open_producer
from inferbus.kafka.errors import UnstableOffsetCommit
from inferbus.kafka.groups import committed_offsets
from inferbus.kafka.private import connect
from inferbus.kafka.records import TopicPartition
from inferbus.kafka.topic_names import TopicNames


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


def test_a_connection_that_is_dropped_closes_with_no_error_in_the_log(kafka, caplog):
    async def main():
        host, port = kafka.bootstrap.split(":")
        connection = await connect(host, int(port))
        transport = connection._writer.transport
        del connection
        gc.collect()
        return transport.is_closing()

    assert uvloop.run(main())
    assert "Unclosed" not in caplog.text


@pytest.mark.parametrize(
    ("opened", "client_of"),
    [
        (open_admin, lambda admin: admin._client),
        (open_client, lambda client: client),
        (open_consumer, lambda consumer: consumer._client),
        (open_producer, lambda producer: producer.client),
    ],
)
def test_a_client_reads_the_metadata_of_no_topic_but_those_it_uses(bus, opened, client_of):
    """On a large cluster, decoding all of it would hold up the service at each refresh."""

    async def main():
        async with opened(KafkaSettings(bootstrap=bus.bootstrap)) as each:
            client = client_of(each)
            assert await client.force_metadata_update()
            assert client.cluster.topics() == set()
            await client.add_topic(bus.requests)
            assert client.cluster.topics() == {bus.requests}

    bus.create(bus.requests)
    bus.create(bus.topic("other"))
    uvloop.run(main())


def test_every_topic_is_listed_whatever_its_partitions(bus):
    async def main():
        async with open_admin(KafkaSettings(bootstrap=bus.bootstrap)) as admin:
            return await admin.list_topics()

    topics = {bus.topic(f"of{count}"): count for count in (1, 2, 7)}
    for topic, count in topics.items():
        bus.create(topic, partitions=count)
    assert sorted(topic for topic in uvloop.run(main()) if bus.name in topic) == list(topics)


@pytest.mark.parametrize("newest", [1, 12])
def test_topics_are_listed_whatever_their_replicas_and_the_brokers_age(newest):
    question = TopicNames().prepare({3: (0, newest)})
    partitions = [(0, 0, 1, [1, 2, 3], [1]), (5, 1, -1, [2], [])]
    topics = [(0, "some", False, partitions), (0, "none", False, []), (0, "last", True, partitions)]
    whole = MetadataRequest().prepare({3: (0, question.API_VERSION)}).RESPONSE_TYPE
    sent = whole(throttle_time_ms=0, brokers=[], controller_id=1, topics=topics) if newest > 1 else whole([], 1, topics)
    assert [topic[1] for topic in question.RESPONSE_TYPE.decode(sent.encode()).topics] == ["some", "none", "last"]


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
