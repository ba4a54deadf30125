"""`result`, the client, the gateway and the console give one answer for an id, on real Kafka."""

import json
import time
from urllib.parse import quote

import pytest
from confluent_kafka import OFFSET_END, TopicPartition

from inferbus import Client
from inferbus.config import Config
from inferbus.requester.records import new_id
from inferbus.requester.search import FIRST_STEP
from tests.gateway.serving import configure, start_gateway
from tests.support.stub import failure, rows
from tests.support.waiting import wait_for

EXITS = {"ok": 0, "error": 1, "pending": 3, "expired": 4, "unknown": 4}


class Askers:
    """All who look up ids of the name `m`. None of them has its service's config."""

    def __init__(self, bus, client):
        self.bus, self.client, self.gateway = bus, client, start_gateway(bus)

    def topic(self, kind):
        return f"{self.bus.name}.m.{kind}"

    def serve(self, *command, **config):
        (self.bus.folder / "own.yaml").write_text(json.dumps(config))
        return self.bus.start(*command, "--config=own.yaml", "--http-port=0").wait_ready()

    def delete(self, kind):
        for answer in self.bus.admin.delete_records([TopicPartition(self.topic(kind), 0, OFFSET_END)]).values():
            answer.result(30)

    def statuses(self, id):
        polled = self.gateway.http.get(f"/models/m/requests/{quote(id)}").json()
        shown = self.gateway.http.get(f"/api/requests/{quote(id)}").json()
        return [self.client.state("m", id).status, polled.get("status"), shown[0]["status"] if shown else "unknown"]

    def agree(self, id, status):
        wait_for(lambda: self.statuses(id) == [status] * 3, lambda: f"{status}, not {self.statuses(id)}")
        assert json.loads(self.bus.run("result", "m", id, status=EXITS[status]).stdout)["status"] == status


@pytest.fixture
def all_of(bus):
    bus.env["INFERBUS_KAFKA__PREFIX"] = bus.name
    configure(bus)
    kafka = {"bootstrap": bus.bootstrap, "prefix": bus.name, "partitions": 1}
    with Client(config=Config.model_validate({"kafka": kafka})) as client:
        yield Askers(bus, client)


def test_the_newest_outcome_counts_and_an_id_with_none_is_pending_expired_or_unknown(bus, stub, all_of):
    stub.behaviour = lambda call: failure(400) if call.rows == ["bad"] else None
    stub.hold("slow")
    all_of.serve("forwarder", "m", models={"m": {"url": stub.url, "protocol": "v1", "allow": {"reply_topics": ["*"]}}})
    client = all_of.client
    made = client.infer("m", rows(1)).id
    assert client.infer("m", rows(1), id="{again}").ok and not client.infer("m", rows("bad"), id="{again}").ok
    all_of.agree("{again}", "error")
    client.send("m", rows("slow"), id="{again}")
    all_of.agree("{again}", "pending")
    stub.release()
    all_of.agree("{again}", "ok")

    replied = client.infer("m", rows(1), reply_to=f"{bus.name}.mine").id
    all_of.agree(replied, "ok")
    bus.send(rows(1), "early", topic=all_of.topic("requests"), timestamp=round(time.time() * 1000) + 30_000)
    all_of.agree("early", "ok")
    all_of.agree("never", "unknown")

    all_of.delete("results")
    all_of.agree("{again}", "expired")
    all_of.delete("requests")
    all_of.agree(made, "expired")
    assert all_of.gateway.http.get(f"/models/m/requests/{made}").json()["error"]["code"] == "expired"
    assert client.state("m", "{again}").status == "unknown"


def test_a_request_is_pending_in_a_later_stage_whatever_has_been_deleted(bus, stub, all_of):
    config = {"pipelines": {"m": {"stages": [{"name": name, "url": stub.url, "protocol": "v1"} for name in "ab"]}}}
    all_of.serve("stage", "m", "a", **config)
    second = all_of.serve("stage", "m", "b", **config)
    done = all_of.client.infer("m", rows(1)).id
    second.stop()
    waiting = all_of.client.send("m", rows(2))
    bus.watch(all_of.topic("stage.b")).wait(2)
    all_of.agree(waiting, "pending")
    assert all_of.statuses(new_id()) == ["unknown"] * 3

    all_of.delete("results")
    all_of.agree(done, "expired")
    assert all_of.statuses(waiting) == ["pending"] * 3
    all_of.delete("requests")
    all_of.agree(waiting, "pending")


def test_an_event_that_leaves_no_result_is_neither_pending_for_ever_nor_its_old_failure(bus, stub, all_of):
    stub.behaviour = lambda call: failure(400) if call.rows == ["bad"] else None
    stub.hold("slow")
    source = f"{bus.name}.events"
    for row in ("bad", "slow"):
        bus.send(rows(row), topic=source)
    model = {"url": stub.url, "protocol": "v1", "source": {"topic": source, "start": "earliest"}}
    all_of.serve("forwarder", "m", models={"m": model | {"results": "failures", "emit": [{"topic": f"{source}.out"}]}})
    all_of.agree(f"{source}-0-0", "error")
    all_of.agree(f"{source}-0-1", "pending")
    assert all_of.statuses(f"{source}-0-2") == ["unknown"] * 3

    stub.behaviour = None
    stub.release()
    all_of.agree(f"{source}-0-1", "expired")
    bus.run("replay", "m")
    all_of.agree(f"{source}-0-0", "expired")


def test_a_search_finds_the_newest_result_far_back_in_a_busy_partition(bus):
    bus.create(results := bus.topic("results"), 2)
    now = round(time.time() * 1000)
    bus.send({"newest": 1}, "b", topic=results, headers={"inferbus-status": "ok"}, partition=1, timestamp=now + 1)
    bus.send_all(dict.fromkeys(range(3 * FIRST_STEP), b"{}"), topic=results, partition=1)
    bus.send({}, "b", topic=results, headers={"inferbus-status": "error"}, partition=0, timestamp=now)
    assert json.loads(bus.run("result", bus.name, "b").stdout) == {"newest": 1}
    assert json.loads(bus.run("result", bus.name, "never", status=4).stdout)["status"] == "unknown"
