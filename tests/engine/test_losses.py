"""What a service says when requests are deleted, wait, block others or fail."""

import math
import re

import pytest

from inferbus.kafka.records import TopicPartition
from tests.support.stub import failure, rows

DELIVERIES = pytest.mark.parametrize("delivery", ["at-least-once", "exactly-once"])


@DELIVERIES
def test_requests_deleted_while_the_model_is_down_are_counted_at_once(sim, model, delivery):
    model.stop()
    forwarder = sim.forwarder(model, delivery=delivery)
    sim.until(lambda: sim.committed()[0] == 0)
    sim.send_all({n: rows(n) for n in range(500)})
    sim.kafka.delete_records(sim.requests, 0, before=300)
    sim.wait(6)

    assert f"300 requests are lost: Kafka deleted offsets 0 to 299 of {sim.requests}, partition 0" in sim.log
    assert (forwarder.metric("inferbus_lost_total"), forwarder.metric("inferbus_lag")) == (300, 200)
    model.start()
    assert sim.results.by_id(200).keys() == {str(n) for n in range(300, 500)}
    assert forwarder.metric("inferbus_lost_total") == 300
    assert [loss.count for loss in sim.control().losses] == [300]


@DELIVERIES
@pytest.mark.parametrize("before", [5000, 6000])
def test_every_request_is_either_served_or_counted_as_lost(sim, model, delivery, before):
    model.latency = 0.01
    sim.send_all({n: rows(n) for n in range(6000)})
    forwarder = sim.forwarder(model, delivery=delivery, max_pending=200)
    sim.results.wait(100)
    sim.kafka.delete_records(sim.requests, 0, before=before)
    sim.until(lambda: sim.committed()[0] == 6000)

    assert 0 < forwarder.metric("inferbus_lost_total") == 6000 - len(sim.results.by_id(1))


def test_what_was_finished_before_a_crash_is_not_lost_with_the_rest(sim, model):
    model.hold(0, 50)
    sim.send_all({n: rows(n) for n in range(100)})
    forwarder = sim.forwarder(model)
    sim.until(lambda: sim.committed() == (0, "inferbus/1 0 1,49,1,49"))
    forwarder.kill()
    sim.kafka.delete_records(sim.requests, 0, before=100)
    forwarder = sim.forwarder(model)

    sim.until(lambda: sim.committed()[0] == 100)
    assert forwarder.metric("inferbus_lost_total") == 2


@DELIVERIES
def test_a_new_group_commits_every_partition_and_has_lost_nothing(sim, model, delivery):
    sim.create(sim.requests, 3)
    sim.send_all({n: rows(n) for n in range(5)}, partition=1)
    sim.kafka.delete_records(sim.requests, 1, before=5)
    forwarder = sim.forwarder(model, delivery=delivery)
    sim.wait(3)

    commits = sim.kafka.groups[f"inferbus.{sim.name}"].commits
    assert [commits[TopicPartition(sim.requests, n)][0] for n in range(3)] == [0, 5, 0]
    assert forwarder.metric("inferbus_lost_total") == 0


def test_the_oldest_requests_age_is_known_whether_or_not_it_was_fetched(sim, model):
    model.stop()
    sim.send(rows(1), timestamp=sim.now_ms - 100_000)
    forwarder = sim.forwarder(model)
    sim.wait(10)
    assert forwarder.metric("inferbus_oldest_request_seconds") == pytest.approx(110, abs=1)

    model.hold(1)
    model.start()
    sim.wait(10)
    assert model.running and forwarder.metric("inferbus_oldest_request_seconds") == pytest.approx(120, abs=1)
    model.release()
    sim.wait(1)
    assert forwarder.metric("inferbus_oldest_request_seconds") == 0


def test_a_lag_that_cannot_be_looked_up_is_not_a_number(sim, model):
    forwarder = sim.forwarder(model).wait_ready()
    assert forwarder.metric("inferbus_lag") == 0
    sim.kafka.answers_lookups = False
    assert math.isnan(forwarder.metric("inferbus_lag"))


@pytest.mark.slow
@pytest.mark.parametrize("timeout", ["60s", "4s"])
def test_the_request_that_blocks_other_keys_is_named(sim, model, timeout):
    model.hold(0)
    sim.send(rows(0), "hung", key="hot")
    sim.send_all({n: rows(n) for n in range(1, 2000)}, key="hot")
    sim.send(rows(-1), "bystander", key="other")
    forwarder = sim.forwarder(model, ordering="key", timeout=timeout)
    sim.wait(10)

    assert f"request 'hung' at {sim.requests}-0-0 blocks" in forwarder.problem
    assert sim.log.count("blocks its partition") == 1
    assert ["request 'hung'" in problem.message for problem in sim.control().problems(sim.now_ms)] == [True]
    model.release()
    sim.results.by_id(2001)
    forwarder.wait_ready()
    sim.until(lambda: not sim.control().problems(sim.now_ms), timeout=2)


@pytest.mark.parametrize(("ordering", "latency"), [("key", 0.5), ("partition", 20)])
def test_a_backlog_that_moves_blocks_nothing(sim, model, ordering, latency):
    model.latency = latency
    sim.send_all({n: rows(n) for n in range(2000)}, key="hot")
    sim.forwarder(model, ordering=ordering)
    sim.wait(60)
    assert sim.results.poll() and "blocks" not in sim.log


def test_the_first_failure_of_each_kind_is_logged_at_once_and_the_rest_are_counted(sim, model):
    model.behaviour = lambda call: failure(400, f"row {call.rows[0]} has no\nage") if call.rows[0] % 2 else None
    forwarder = sim.forwarder(model).wait_ready()
    sim.send_all({n: rows(n) for n in range(3000)} | {"garbled": b"{"})
    sim.results.by_id(3001)
    assert "request '1' ended as invalid_request: HTTP 400: row 1 has no age" in sim.log
    assert "request 'garbled' ended as invalid_request" in sim.log

    forwarder.stop()
    assert sum(int(count.replace(",", "")) for count in re.findall(r"([\d,]+) more in the last", sim.log)) == 1499
    assert sim.log.count("ended as") <= 4


def test_failures_of_countless_kinds_are_logged_at_a_bounded_rate(sim, model):
    model.behaviour = lambda call: failure(400, "".join(chr(103 + int(digit)) for digit in str(call.rows[0])))
    sim.send_all({n: rows(n) for n in range(3000)})
    sim.forwarder(model)
    sim.results.by_id(3000)
    sim.wait(11)
    assert sim.log.count("ended as") == 10 and "2,990 more in the last 10s: of other kinds" in sim.log


def test_a_redirect_names_its_target_without_its_query(sim, model):
    model.behaviour = lambda call: failure(302, location="https://login.example/start?token=secret")
    sim.send_all({n: rows(n) for n in range(10)})
    forwarder = sim.forwarder(model)
    sim.wait(5)
    assert "it redirects to https://login.example/start," in forwarder.problem and "secret" not in sim.log
