"""A batch's trouble is narrowed down to its request, or learnt as a limit."""

import sys
from types import SimpleNamespace

import pytest
from aiohttp import web

from inferbus.protocols.v1 import V1
from tests.support.outcomes import all_ok_at_first_attempt, statuses
from tests.support.stub import failure, rows


def test_a_failed_batch_is_split_until_the_bad_request_stands_alone(sim, model):
    model.behaviour = lambda call: failure(400, "13 is unlucky") if 13 in call.rows else None
    sim.send_all({n: rows(n, 1000 + n) for n in range(64)})
    sim.forwarder(model, max_batch=32, max_wait="1s")

    results = sim.results.by_id(64)
    error = {"code": "invalid_request", "message": "13 is unlucky", "stage": sim.name, "http_status": 400}
    assert results.pop("13")["error"] == error
    assert all(result["output"] == {"predictions": [int(id), 1000 + int(id)]} for id, result in results.items())
    assert {result["attempts"] for result in results.values()} == {1}
    assert max(len(call.rows) for call in model.calls) == 64
    assert len(model.calls) == 12


def test_a_reply_with_the_wrong_number_of_rows_is_never_shared_out(sim, model):
    model.behaviour = lambda call: web.json_response({"predictions": [sum(call.rows)]})
    sim.send_all({n: rows(n, n) for n in range(800)})
    sim.forwarder(model, max_batch=8, max_wait="1s", concurrency=4)

    assert {id: result["output"]["predictions"] for id, result in sim.results.by_id(800).items()} == {
        str(n): [2 * n] for n in range(800)
    }
    assert sim.log.count("cannot be shared out") == 1
    assert len(model.calls) < 820


@pytest.mark.parametrize("status", [400, 413, 500])
def test_a_servers_batch_limit_is_learnt_and_said_once(sim, model, status):
    model.behaviour = lambda call: failure(status, "at most 8 rows") if len(call.rows) > 8 else None
    sim.send_all({n: rows(n) for n in range(6400)})
    sim.forwarder(model, max_batch=64, concurrency=4)

    assert all_ok_at_first_attempt(sim.results.by_id(6400))
    assert sum(len(call.rows) > 8 for call in model.calls) < 40  # it would be 700 if nothing were learnt
    assert len(model.calls) < 900
    assert sim.log.count("calls now hold at most 8") == 1


def test_bad_requests_teach_no_limit(sim, model):
    model.behaviour = lambda call: failure(400) if any(row % 50 == 0 for row in call.rows) else None
    sim.send_all({n: rows(n) for n in range(2000)})
    sim.forwarder(model, max_batch=32)
    assert statuses(sim.results.by_id(2000)) == {"ok": 1960, "error": 40}

    sim.send_all({f"good-{n}": rows(1) for n in range(32)})
    sim.results.wait(2032)
    assert len(model.calls[-1].rows) == 32


def test_a_limit_that_was_raised_is_found_again(sim, model):
    model.behaviour = lambda call: failure(400) if len(call.rows) > 4 else None
    sim.send_all({n: rows(n) for n in range(640)})
    sim.forwarder(model, max_batch=16)
    sim.results.wait(640)
    model.behaviour = None
    sim.wait(300)

    sim.send_all({f"later-{n}": rows(n) for n in range(16)})
    sim.results.wait(656)
    assert len(model.calls[-1].rows) == 16


def with_field(make):
    return lambda call: web.json_response({"predictions": call.rows, "more": make(call.rows)})


@pytest.mark.parametrize("make", [lambda rows: f"customer {rows[0]}", len, lambda rows: {"sum": sum(rows)}])
def test_a_field_that_is_about_one_request_or_the_call_reaches_no_other(sim, model, make):
    model.behaviour = with_field(make)
    sim.send_all({n: rows(n) for n in range(800)})
    sim.forwarder(model, max_batch=8, concurrency=4)

    outputs = {int(id): result["output"] for id, result in sim.results.by_id(800).items()}
    assert outputs == {n: {"predictions": [n], "more": make([n])} for n in range(800)}
    sim.until(lambda: "its `more`" in sim.log and "`shared_fields`" in sim.log)
    assert sim.log.count("cannot be shared out") == 1 and len(model.calls) < 820


def test_a_run_of_one_callers_requests_does_not_make_their_echo_a_constant(sim, model):
    model.behaviour = with_field(lambda rows: rows[0]["who"])
    sim.send_all({n: rows({"who": "ann" if n < 100 or n % 8 == 0 else "bob", "n": n}) for n in range(200)})
    sim.forwarder(model, max_batch=8, concurrency=1)
    outputs = [result["output"] for result in sim.results.by_id(200).values()]
    assert all(output["more"] == output["predictions"][0]["who"] for output in outputs)


@pytest.mark.parametrize(
    ("make", "settings", "body"),
    [
        (lambda rows: "version 3", {}, rows),
        (lambda rows: "version 3", {}, lambda n: rows(1)),
        (sum, {"shared_fields": ["more"]}, rows),
        (lambda rows: ["cat", "dog"], {"shared_fields": ["more"]}, rows),
    ],
)
def test_a_field_that_is_the_same_for_all_or_named_as_harmless_is_copied(sim, model, make, settings, body):
    model.behaviour = with_field(make)
    sim.send_all({n: body(n) for n in range(800)})
    sim.forwarder(model, max_batch=8, concurrency=4, **settings)

    assert all("more" in result["output"] for result in sim.results.by_id(800).values())
    assert len(model.calls) < 150 and "singly" not in sim.log


class Miscounting(V1):
    def split(self, reply, queries):
        return super().split(reply, queries)[1:]


def test_a_plugin_that_splits_into_the_wrong_count_costs_no_request(sim, model, monkeypatch):
    monkeypatch.setitem(sys.modules, "mine", SimpleNamespace(Miscounting=Miscounting))
    sim.send_all({n: rows(n) for n in range(8)})
    sim.forwarder(model, "mine:Miscounting", max_batch=8)

    assert [sim.results.by_id(8)[str(n)]["output"] for n in range(8)] == [{"predictions": [n]} for n in range(8)]
    sim.until(lambda: "gave 7 replies for 8 requests" in sim.log)
