"""A server that fails everyone pauses its backend, whatever it says of itself. A run of bad requests does not."""

import asyncio
import json
import random

import pytest
from aiohttp import web

from tests.support.outcomes import all_ok_at_first_attempt, statuses
from tests.support.stub import failure, rows

WORDS = "the server's own words"
BREAKDOWNS = {
    "500": ("v1", lambda call: failure(500, WORDS)),
    "409": ("v1", lambda call: failure(402, WORDS)),
    "424": ("v1", lambda call: failure(424, WORDS)),
    "wrong model": ("v1", lambda call: failure(404, WORDS)),
    "wrong path": ("http", lambda call: failure(404, WORDS)),
    "wrong method": ("http", lambda call: failure(405, WORDS)),
    "no quota": ("http", lambda call: failure(429, {"message": WORDS, "code": "insufficient_quota"})),
    "429 for ever": ("v1", lambda call: failure(429, WORDS)),
}


def errors(watcher):
    return sum(record.headers["inferbus-status"] == b"error" for record in watcher.poll())


@pytest.mark.slow
@pytest.mark.parametrize("breakdown", BREAKDOWNS)
@pytest.mark.parametrize(
    "settings", [{"concurrency": 1}, {"concurrency": 256}, {"max_batch": 32}, {"ordering": "partition"}], ids=str
)
@pytest.mark.parametrize("served_before", [False, True])
def test_a_server_that_says_ready_and_fails_everything_pauses(sim, model, breakdown, settings, served_before):
    protocol, behaviour = BREAKDOWNS[breakdown]
    forwarder = sim.forwarder(model, protocol, **({} if protocol == "http" and "max_batch" in settings else settings))
    if served_before:
        sim.send(rows(0), "early")
        sim.results.wait(1)
    model.behaviour = behaviour
    sim.send_all({n: rows(n) for n in range(600)})

    sim.until(lambda: WORDS in sim.log, "the server's words", timeout=5)
    sim.wait(60)
    assert errors(sim.results) <= 50
    assert WORDS in forwarder.problem
    model.behaviour = None
    forwarder.wait_ready(timeout=10)
    assert statuses(sim.results.by_id(600 + served_before))["error"] <= 50


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["hangs", "garbage", "hangs up"])
def test_a_server_that_gives_no_status_pauses_too(sim, model, fault):
    garbage = web.Response(body=b"{oops", content_type="application/json")
    model.behaviour = {
        "hangs": lambda call: asyncio.sleep(600),
        "garbage": lambda call: garbage,
        "hangs up": lambda call: call.hang_up(),
    }[fault]
    sim.send_all({n: rows(n) for n in range(1000)})
    forwarder = sim.forwarder(model, timeout="2s", concurrency=64)
    sim.wait(120)

    assert forwarder.problem and errors(sim.results) <= 50
    model.behaviour = None
    forwarder.wait_ready(timeout=10)
    assert statuses(sim.results.by_id(1000))["error"] <= 50


@pytest.mark.parametrize(
    ("protocol", "status", "ready_status", "served_before"),
    [
        ("v1", 503, 503, True),
        ("v1", 400, 400, True),
        ("v1", 404, 404, False),
        ("v1", 401, 200, False),
        ("v1", 403, 200, True),
        ("v1", 503, 200, True),
        ("http", 503, 405, False),
    ],
)
def test_a_plain_outage_spends_no_attempts(sim, model, protocol, status, ready_status, served_before):
    forwarder = sim.forwarder(model, protocol, retry__attempts=1).wait_ready()
    if served_before:
        sim.send(rows("early"), "early")
        sim.results.wait(1)
    model.behaviour, model.ready_status = lambda call: failure(status), ready_status
    sim.send_all({n: rows(n) for n in range(5)})
    sim.wait(120)
    assert forwarder.problem
    model.behaviour, model.ready_status = None, 200

    assert all_ok_at_first_attempt(sim.results.by_id(5 + served_before, timeout=10))
    forwarder.wait_ready(timeout=1)


def test_a_short_spell_of_dropped_connections_spends_no_attempts(sim, model):
    model.behaviour = lambda call: call.hang_up()
    sim.send(rows(1), 1)
    sim.forwarder(model, retry__attempts=1)
    sim.wait(4)
    model.behaviour = None

    assert all_ok_at_first_attempt(sim.results.by_id(1))


def test_an_outage_under_a_trickle_of_requests_is_bounded_too(sim, model):
    model.behaviour = lambda call: failure(500)
    forwarder = sim.forwarder(model)
    for n in range(100):
        sim.send(rows(n), n)
        sim.wait(1)

    assert forwarder.problem and errors(sim.results) <= 50


@pytest.mark.slow
def test_a_server_that_breaks_again_and_again_costs_few_requests_each_time(sim, model):
    model.latency = 0.05
    sim.send_all({n: rows(n) for n in range(8000)})
    sim.forwarder(model)
    for _ in range(5):
        for model.behaviour, seconds in (None, 4), (lambda call: failure(500), 15):
            sim.wait(seconds)
    model.behaviour = None

    assert statuses(sim.results.by_id(8000))["error"] <= 5 * 50


@pytest.mark.parametrize("status", [400, 413, 422])
@pytest.mark.parametrize("ordering", ["none", "partition"])
def test_a_status_that_blames_the_content_goes_on_failing_requests(sim, model, status, ordering):
    model.behaviour = lambda call: failure(status)
    sim.send_all({n: rows(n) for n in range(500)})
    forwarder = sim.forwarder(model, ordering=ordering)

    assert statuses(sim.results.by_id(500, timeout=10)) == {"error": 500}
    assert not forwarder.problem


def send_bad_run(sim, model, status, bad, **placed):
    model.behaviour = lambda call: failure(status, "bad input") if min(call.rows) < 0 else None
    for n in range(bad + 100):
        sim.send(rows(-1 - n if n < bad else n), n, **{name: place(n) for name, place in placed.items()})


@pytest.mark.slow
@pytest.mark.parametrize("status", [500, 503, 404, 424])
@pytest.mark.parametrize("settings", [{}, {"max_batch": 16}, {"ordering": "key"}], ids=str)
def test_a_long_run_of_bad_requests_does_not_stall_a_healthy_server(sim, model, status, settings):
    send_bad_run(sim, model, status, 300, key=lambda n: str(n % 350))
    sim.forwarder(model, **settings)
    sim.until(lambda: len(sim.results.poll()) - errors(sim.results) >= 50, "the good requests behind it", timeout=20)
    for n in range(400, 440):  # only another request's success shows that the last bad ones are no outage
        sim.send(rows(n), n)
        sim.until(lambda n=n: model.times_called(n), timeout=5)
        sim.wait(0.5)

    assert statuses(sim.results.by_id(440)) == {"error": 300, "ok": 140}


@pytest.mark.parametrize("settings", [{"ordering": "partition"}, {"max_pending": 100}], ids=str)
def test_where_a_bad_run_looks_like_an_outage_it_pauses_and_says_what_to_do(sim, model, settings):
    send_bad_run(sim, model, 500, 300)
    forwarder = sim.forwarder(model, **settings)
    sim.wait(120)

    assert errors(sim.results) == 40
    assert all(words in forwarder.problem and words in sim.log for words in ("probe_file", "errors_before_pause"))
    forwarder.stop()
    sim.forwarder(model, retry__errors_before_pause=300, **settings)
    assert statuses(sim.results.by_id(400, timeout=300)) == {"error": 300, "ok": 100}


@pytest.fixture
def probe_file(tmp_path):
    (tmp_path / "probe.json").write_text(json.dumps(rows(10**6)))
    return str(tmp_path / "probe.json")


@pytest.mark.parametrize("status", [500, 503])
def test_a_probe_request_tells_a_bad_run_from_an_outage(sim, model, probe_file, status):
    send_bad_run(sim, model, status, 300)
    forwarder = sim.forwarder(model, ordering="partition", probe_file=probe_file)
    assert statuses(sim.results.by_id(400, timeout=300)) == {"error": 300, "ok": 100}

    model.behaviour = lambda call: failure(status)
    sim.send_all({f"later-{n}": rows(n) for n in range(100)})
    sim.wait(60)
    assert "the probe request failed" in forwarder.problem
    model.behaviour = None
    assert statuses(sim.results.by_id(500, timeout=10)) == {"error": 300, "ok": 200}
    assert forwarder.metric("inferbus_probes_total") == model.times_called(10**6)


def test_a_server_that_fails_a_share_of_calls_at_random_is_not_paused(sim, model):
    dice = random.Random(1)
    model.behaviour = lambda call: failure(500) if dice.random() < 0.3 else None
    sim.send_all({n: rows(n) for n in range(3000)})
    sim.forwarder(model)

    assert statuses(sim.results.by_id(3000, timeout=10))["error"] < 3000 * 0.3**3 * 1.5
    assert "not serving" not in sim.log


@pytest.mark.parametrize("status", [401, 500, 503])
@pytest.mark.parametrize("count", [1, 100])
def test_readiness_returns_though_deadlines_dropped_every_refused_request(sim, model, status, count):
    model.behaviour = lambda call: failure(status)
    forwarder = sim.forwarder(model, deadline="4s", retry__attempts=100)
    sim.send_all({n: rows(n) for n in range(count)})
    sim.wait(3)
    assert forwarder.problem

    assert statuses(sim.results.by_id(count)) == {"dropped": count}
    forwarder.wait_ready(timeout=1)
