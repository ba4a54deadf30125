"""What the engine counts on from Kafka. Each test runs on the real broker and on the doubles of `sim`."""

import asyncio
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial

import pytest

from inferbus.config import Config, KafkaSettings
from inferbus.kafka.errors import TOO_LARGE, KafkaError, NotTried, OffsetMetadataTooLargeError
from inferbus.kafka.records import Message, TopicPartition
from inferbus.worker.cluster import Lifetime, Needs
from inferbus.worker.kafka_cluster import KafkaCluster
from tests.support.sim.kafka import FakeKafka


class World:
    def __init__(self, topic, create, connect, delete_before):
        self.topic, self.create, self.connect, self.delete_before = topic, create, connect, delete_before
        self.at = TopicPartition(topic, 0)

    def messages(self, *values, **fields):
        return [Message(**{"topic": self.topic, "key": None, "headers": []} | fields, value=each) for each in values]

    async def write(self, *values, **fields):
        assert await (await self.connect("writer")).writer.write(self.messages(*values, **fields)) == []

    async def join(self, group, offset=0):
        """Gives a member that has its partitions, and the list of what its listeners hear."""
        member, heard = (await self.connect(group)).member, []

        async def on_revoked():
            heard.append("revoked")

        member.join([self.topic], on_revoked, heard.append)
        async with asyncio.timeout(60):
            while not (heard and heard[-1] != "revoked"):
                await asyncio.sleep(0.01)
        member.start_at(dict.fromkeys(heard[-1], offset))
        return member, heard

    async def read(self, count, offset=0):
        """At least that many records, as a new group sees them."""
        member, heard = await self.join("reader", offset)
        records = []
        async with asyncio.timeout(60):
            while len(records) < count:
                records += [each for some in (await member.fetch(heard[-1], 100, 0.1)).values() for each in some]
        return records

    async def read_values(self, count, offset=0):
        return [record.value for record in await self.read(count, offset)]


@asynccontextmanager
async def real_world(bus):
    async with asyncio.TaskGroup() as tasks, AsyncExitStack() as stack:
        config = Config(kafka=KafkaSettings(bootstrap=bus.bootstrap, partitions=1))
        cluster = KafkaCluster(config, Lifetime(stack, tasks), None)

        def connect(group, own=(), in_order=False):
            return cluster.connect(f"{bus.name}.{group}", Needs({topic: {} for topic in own}, in_order))

        yield World(bus.requests, partial(bus.create, bus.requests), connect, bus.delete_records)


@asynccontextmanager
async def fake_world():
    kafka = FakeKafka()

    async def connect(group, **options):
        return kafka.connect(group, **options)

    yield World("t", partial(kafka.create, "t"), connect, partial(kafka.delete_records, "t", 0))


def on_both(scenario):
    @pytest.mark.parametrize("kind", [pytest.param("real", marks=pytest.mark.slow), "double"])
    def test(kind, request):
        async def main():
            async with real_world(request.getfixturevalue("bus")) if kind == "real" else fake_world() as world:
                await scenario(world)

        asyncio.run(main())

    return test


@on_both
async def test_records_keep_their_order_key_and_headers_and_go_where_javas_producer_puts_them(world):
    world.create(3)
    await world.write(b"a", None, b"c", key=b"foobar", headers=[("h", b"1"), ("h", None)])
    await world.write(b"d", partition=4)

    records = sorted(await world.read(4), key=lambda record: record.partition)
    assert [(each.partition, each.offset, each.key, each.value) for each in records] == [
        (0, 0, b"foobar", b"a"),
        (0, 1, b"foobar", None),
        (0, 2, b"foobar", b"c"),
        (1, 0, None, b"d"),
    ]
    assert list(records[0].headers) == [("h", b"1"), ("h", None)]
    assert [each.serialized_value_size for each in records] == [1, -1, 1, 1]


@on_both
async def test_a_record_that_is_too_large_is_refused_alone_unless_order_is_kept(world):
    world.create(max_message_bytes=1000)
    before, large, after = messages = world.messages(b"before", b"x" * 2000, b"after")

    ((message, error),) = await (await world.connect("g")).writer.write(messages)
    assert message is large and isinstance(error, TOO_LARGE)
    (_, error), (message, reason) = await (await world.connect("g", in_order=True)).writer.write(messages)
    assert isinstance(error, TOO_LARGE) and message is after and isinstance(reason, NotTried)
    assert await world.read_values(3) == [before.value, after.value, before.value]


@on_both
async def test_a_missing_topic_fails_only_its_own_records_and_a_topic_of_ours_is_created(world):
    writer = (await world.connect("g", own=[world.topic])).writer
    (lost,) = world.messages(b"lost", topic=f"{world.topic}.missing")

    ((message, error),) = await writer.write([lost, *world.messages(b"kept")])
    assert message is lost and type(error).__name__ == "UnknownTopicOrPartitionError"
    assert await world.read_values(1) == [b"kept"]


@on_both
async def test_a_member_reads_from_its_offset_and_commits_with_metadata_that_fits(world):
    world.create()
    await world.write(b"0", b"1", b"2", b"3")
    member, _ = await world.join("g", offset=1)

    assert await member.fetch([], 2, 0) == {}
    assert [each.value for each in (await member.fetch([world.at], 2, 30))[world.at]] == [b"1", b"2"]
    assert await member.position(world.at) == 3
    assert await member.extents([world.at]) == {world.at: range(4)}
    assert await member.committed([world.at]) == {}
    assert await member.commit({world.at: (2, "x" * 4096)})
    with pytest.raises(OffsetMetadataTooLargeError):
        await member.commit({world.at: (3, "x" * 4097)})
    assert await member.committed([world.at]) == {world.at: (2, "x" * 4096)}


@on_both
async def test_an_offset_past_the_end_leads_to_the_earliest(world):
    world.create()
    await world.write(b"0", b"1")
    assert await world.read_values(2, offset=1000) == [b"0", b"1"]


@on_both
async def test_a_fetch_from_a_deleted_offset_says_where_the_log_starts(world):
    world.create(retention_ms=60_000)
    await world.write(b"0", b"1", b"2", b"3")
    world.delete_before(2)
    member, _ = await world.join("g", offset=1)

    first, _ = (await member.fetch([world.at], 10, 30))[world.at]
    assert (first.offset, member.log_starts(), member.log_starts()) == (2, {world.at: 2}, {})
    assert await member.timestamps({world.at: range(2, 4)}) == {world.at: first.timestamp}
    assert await member.retention(world.topic) == 60
    world.delete_before(3)
    assert (await member.extents([world.at]), member.log_starts()) == ({world.at: range(3, 4)}, {world.at: 3})


@on_both
async def test_a_second_member_gets_a_share_that_the_first_can_no_longer_commit(world):
    world.create(2)
    first, heard = await world.join("g")
    _, (*_, (given,)) = await world.join("g")
    while len(heard) < 4:
        await asyncio.sleep(0.01)

    kept = TopicPartition(world.topic, 1 - given.partition)
    assert heard == ["revoked", sorted([given, kept]), "revoked", [kept]]
    assert not await first.commit({given: (0, "")})
    assert await first.commit({kept: (0, "")})


@on_both
async def test_a_transaction_shows_its_records_with_its_offset_and_a_fenced_one_shows_neither(world):
    world.create()
    member, _, transactor_for, *_ = await world.connect("g")
    old, new = transactor_for(world.at), transactor_for(world.at)
    await old.open()
    await old.begin()
    assert await old.write(world.messages(b"aborted")) == []
    await new.open()
    with pytest.raises(KafkaError):
        await old.commit((5, ""))
    await old.close()
    assert await member.committed([world.at]) == {}

    await new.begin()
    assert await new.write(world.messages(b"committed")) == []
    await new.commit((7, "note"))
    await new.close()
    assert await world.read_values(1) == [b"committed"]
    await (later := transactor_for(world.at)).open()  # the offset is sure to show only after this
    assert await member.committed([world.at], stable=True) == {world.at: (7, "note")}
    await later.close()
