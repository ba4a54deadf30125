"""A broker with the limits of a managed one: a request size, quotas, and a policy for new topics."""

import asyncio
import secrets
import socket
import struct
import subprocess
import zipfile

import pytest
from aiohttp import web
from confluent_kafka.admin import ConfigResource

from inferbus import Client
from inferbus.config import KafkaSettings
from inferbus.errors import InferbusError
from inferbus.kafka.connect import open_producer
from inferbus.kafka.records import Message
from inferbus.kafka.writer import Writer
from inferbus.local import broker as embedded
from inferbus.runtime.processes import free_port
from tests.chaos.link import Link
from tests.support.bus import Bus
from tests.support.environments import program
from tests.support.outcomes import statuses
from tests.support.stub import rows

pytestmark = pytest.mark.xdist_group("managed")

EVENT_HUBS = 1_046_528
POLICY = """import org.apache.kafka.common.errors.PolicyViolationException;
public class Policy implements org.apache.kafka.server.policy.CreateTopicPolicy {
    public void validate(RequestMetadata topic) {
        for (String key : topic.configs().keySet())
            if (topic.topic().contains("strict") || topic.topic().contains("picky") && !key.equals("cleanup.policy"))
                throw new PolicyViolationException("you may not set " + key);
    }
    public void configure(java.util.Map<String, ?> settings) {}
    public void close() {}
}"""


def with_policy(jars, folder):
    (folder / "Policy.java").write_text(POLICY)
    subprocess.run([program("javac"), "--release=17", "-cp", f"{jars}/*", "Policy.java"], cwd=folder, check=True)
    with zipfile.ZipFile(folder / "policy.jar", "w") as jar:
        jar.write(folder / "Policy.class", "Policy.class")
    for jar in jars.iterdir():
        (folder / jar.name).symlink_to(jar)
    return folder


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    port, controller, link = free_port(), f"127.0.0.1:{free_port()}", Link(behind := free_port())
    properties = {
        "controller.quorum.voters": f"1@{controller}",
        "listeners": f"PLAINTEXT://127.0.0.1:{port},CONTROLLER://{controller},LINK://127.0.0.1:{behind}",
        "advertised.listeners": f"PLAINTEXT://127.0.0.1:{port},LINK://127.0.0.1:{link.port}",
        "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,LINK:PLAINTEXT",
        "socket.request.max.bytes": EVENT_HUBS,
        "message.max.bytes": 4 * EVENT_HUBS,
        "create.topic.policy.class.name": "Policy",
        "quota.window.num": 2,  # so that a quota bites at once
        "auto.create.topics.enable": "false",
    }
    kafka, fetch = (
        embedded.EmbeddedKafka(tmp_path_factory.mktemp("kafka"), port, properties=properties),
        embedded.fetch_jars,
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            embedded, "fetch_jars", lambda *names: with_policy(fetch(*names), tmp_path_factory.mktemp("jars"))
        )
        kafka.start()
    kafka.link = link
    yield kafka
    kafka.kill()


@pytest.fixture
def bus(broker, tmp_path):
    with Bus(broker.bootstrap, f"m{secrets.token_hex(4)}", tmp_path) as bus:
        yield bus


def use_properties(bus, text):
    (bus.folder / "client.properties").write_text(text)
    bus.env["INFERBUS_KAFKA_PROPERTIES"] = str(bus.folder / "client.properties")


def set_quota(broker, client_id, bytes_per_second):
    """An AlterClientQuotas request, which neither Python client has."""

    def text(value):
        return struct.pack(">h", len(value)) + value.encode()

    one, header = struct.pack(">i", 1), struct.pack(">hhih", 49, 0, 1, -1)
    entity, change = (
        text("client-id") + text(client_id),
        text("producer_byte_rate") + struct.pack(">d", bytes_per_second),
    )
    request = header + one + one + entity + one + change + b"\0\0"
    with socket.create_connection(("127.0.0.1", broker.port)) as connection:
        connection.sendall(struct.pack(">i", len(request)) + request)
        assert connection.recv(18, socket.MSG_WAITALL)[-2:] == b"\0\0"


def padded(call):
    return web.json_response({"predictions": ["x" * size for size in call.rows]})


@pytest.mark.parametrize("delivery", ["at-least-once", "exactly-once"])
def test_requests_to_the_broker_keep_within_its_size(bus, stub, delivery):
    stub.behaviour = padded
    use_properties(bus, f"max.request.size={EVENT_HUBS}\nrequest.timeout.ms=60000\nclient.id=scorer")
    bus.create(bus.topic("results"), partitions=16)
    for n in range(100):
        bus.queue(rows(100_000), n, key=str(n))
    bus.send_all({"nearly": rows(1_040_000), "over": rows(1_200_000), "after": rows(1)})
    bus.forwarder(stub.url, concurrency=64, delivery=delivery)

    results = bus.results.by_id(103)
    assert results["over"]["error"]["code"] == "too_large"
    assert "kafka.max_request_bytes" in results["over"]["error"]["message"]
    assert statuses(results) == {"ok": 102, "error": 1}


def test_a_broker_that_hangs_up_on_a_large_record_is_named_with_the_setting(bus, stub):
    stub.behaviour = padded
    bus.send(rows(1_200_000), "over")
    forwarder = bus.forwarder(stub.url, env={"INFERBUS_KAFKA__REQUEST_TIMEOUT": "2s"})
    forwarder.wait_for_log("hung up on 1,200,.* set kafka.max_request_bytes")


def test_the_client_keeps_within_the_size_too(bus):
    (config := bus.folder / "inferbus.yaml").write_text(f"kafka: {{max_request_bytes: {EVENT_HUBS}}}")
    with Client(bus.bootstrap, config=config) as client, pytest.raises(InferbusError, match="max_request_bytes"):
        client.send(bus.name, rows("x" * 1_200_000))


@pytest.mark.parametrize("delivery", ["at-least-once", "exactly-once"])
def test_under_a_quota_each_request_gets_one_result(bus, broker, stub, delivery):
    stub.behaviour = padded
    set_quota(broker, bus.name, 100_000)
    use_properties(bus, f"client.id={bus.name}\nrequest.timeout.ms=2000")
    bus.send_all({n: rows(15_000) for n in range(75)})
    forwarder = bus.forwarder(stub.url, concurrency=64, delivery=delivery)

    assert statuses(bus.results.by_id(75, timeout=120)) == {"ok": 75}
    assert "raise the producer quota" in forwarder.log
    forwarder.stop()
    assert len(bus.results.to_the_end()) == 75


def test_a_write_that_timed_out_and_is_made_again_is_there_once(bus, broker):
    kafka = KafkaSettings(bootstrap=f"127.0.0.1:{broker.link.port}", request_timeout="1s")
    first, late, last = ([Message(bus.requests, None, b"%d" % n, [])] for n in range(3))

    async def main():
        async with open_producer(kafka) as producer:
            writer = Writer(producer)
            assert not await writer.write(first)
            with broker.link.cut():  # what was sent meanwhile arrives afterwards
                assert await writer.write(late)
            await asyncio.sleep(0.5)
            assert not await writer.write(late + last)

    bus.create(bus.requests, partitions=3)
    asyncio.run(main())
    assert sorted(record.value for record in bus.watch(bus.requests).to_the_end()) == [b"0", b"1", b"2"]


def test_a_broker_that_is_out_of_step_with_the_numbers_loses_no_write(bus):
    async def main():
        async with open_producer(KafkaSettings(bootstrap=bus.bootstrap)) as producer:
            await producer.send_and_wait(bus.requests, b"0")
            ahead = producer._message_accumulator.numbering._next  # as after a leader that lost records
            ahead |= {at: stamp._replace(sequence=9) for at, stamp in ahead.items()}
            for value in (b"1", b"2"):
                await producer.send_and_wait(bus.requests, value)

    bus.create(bus.requests)
    asyncio.run(main())
    assert [record.value for record in bus.watch(bus.requests).to_the_end()] == [b"0", b"1", b"2"]


@pytest.mark.parametrize(("prefix", "policy"), [("picky", "compact"), ("strict", "delete")])
def test_a_topic_whose_config_is_refused_is_created_with_less(bus, stub, prefix, policy):
    bus.env["INFERBUS_KAFKA__PREFIX"], stem = prefix, f"{prefix}.{bus.name}"
    forwarder = bus.forwarder(stub.url).wait_ready()
    bus.send(rows(1), "a", topic=f"{stem}.requests")

    assert statuses(bus.watch(f"{stem}.results").by_id(1)) == {"ok": 1}
    forwarder.wait_for_log(rf"{stem}.control is created without .*segment.ms=\d+, which Kafka refuses \(you may not")
    control = ConfigResource("topic", f"{stem}.control")
    assert bus.admin.describe_configs([control])[control].result()["cleanup.policy"].value == policy


def test_the_reloaders_state_is_never_put_in_a_topic_that_would_delete_it(bus):
    said = bus.run("reloader", "--http-port=0", env={"INFERBUS_KAFKA__PREFIX": "strict"}, status=1).stderr
    assert "could not be created (you may not set" in said
