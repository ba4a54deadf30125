import asyncio
import base64
import hashlib
import hmac
import json
import ssl

import pytest
import trustme
from aiohttp import web

from inferbus import Client
from inferbus.errors import InvalidRequest
from inferbus.step.formats.callbacks import check_callback
from tests.support.stub import StubModel, failure, rows
from tests.support.waiting import wait_for


@pytest.fixture
def receiver():
    with StubModel() as server:
        server.behaviour = lambda call: web.Response()
        yield server


def test_a_callback_is_signed_and_retried_for_failures_as_well_as_successes(bus, stub, receiver):
    receiver.behaviour = lambda call: failure(503) if len(receiver.calls) == 1 else web.Response()
    callback = {"url": f"{receiver.url}/done", "username": "me", "password": "pw", "secret": "s3cret"}
    bus.send_all({"good": rows(1), "bad": b"broken"})
    forwarder = bus.forwarder(stub.url, hooks={"callback": callback, "backoff": "10ms"})

    forwarder.wait_metric("inferbus_hook_outcomes_total", 2, status="ok")
    assert forwarder.metric("inferbus_hook_attempts_total", hook="callback") == 3
    assert {call.json["id"]: call.json for call in receiver.calls} == bus.results.by_id(2)
    call = receiver.calls[-1]
    time, digest = (part.partition("=")[2] for part in call.headers["inferbus-signature"].split(","))
    assert digest == hmac.new(b"s3cret", f"{time}.".encode() + call.body, hashlib.sha256).hexdigest()
    assert call.headers["authorization"] == "Basic " + base64.b64encode(b"me:pw").decode()


def test_a_callback_that_hangs_holds_up_no_outcome_and_survives_a_crash(bus, stub, receiver):
    receiver.behaviour = lambda call: asyncio.sleep(600)
    settings = {"hooks__callback__url": receiver.url, "hooks__timeout": "10m", "kafka__session_timeout": "3s"}
    bus.send_all({n: rows(n) for n in range(100)})
    forwarder = bus.forwarder(stub.url, **settings)
    wait_for(lambda: bus.committed()[0] == 100 and receiver.running)
    forwarder.kill()
    receiver.behaviour = lambda call: web.Response()
    receiver.calls.clear()
    bus.forwarder(stub.url, **settings)

    wait_for(lambda: len({call.json["id"] for call in receiver.calls}) == 100)
    assert len(stub.calls) == 100


def test_a_records_callback_must_be_allowed_and_redirects_are_not_followed(bus, stub, receiver):
    receiver.behaviour = lambda call: web.Response(status=307, headers={"location": "/admin"})
    bus.send(rows(1), "allowed", headers={"inferbus-callback": f"{receiver.url}/hooks/a?token=1"})
    bus.send(rows(1), "refused", headers={"inferbus-callback": f"{receiver.url}/admin"})
    forwarder = bus.forwarder(stub.url, allow__callbacks=[f"{receiver.url}/hooks"])

    forwarder.wait_metric("inferbus_hook_outcomes_total", 1, status="failed")
    results = bus.results.by_id(2)
    assert (results["allowed"]["status"], results["refused"]["error"]["code"]) == ("ok", "invalid_request")
    assert [call.path for call in receiver.calls] == ["/hooks/a?token=1"]
    assert "token=1" not in forwarder.log + repr(bus.results.records)


def test_a_callbacks_token_stays_out_of_the_dead_letter_and_a_replay_still_has_it(bus, stub, receiver):
    stub.behaviour = lambda call: failure(400) if len(stub.calls) == 1 else None
    bus.send(rows(1), "r", headers={"inferbus-callback": f"{receiver.url}/a?token=1"})
    bus.forwarder(stub.url, allow__callbacks=[receiver.url])
    assert "token=1" not in repr(bus.dead_letters.wait(1))
    bus.run("replay", bus.name)

    wait_for(lambda: len(receiver.calls) == 2)
    assert {(call.path, call.json["status"]) for call in receiver.calls} == {("/a?token=1", s) for s in ("error", "ok")}
    assert bus.results.wait(2)[1].headers["inferbus-callback"] == f"{receiver.url}/a".encode()


def test_a_request_at_or_past_the_limit_on_nesting_reaches_a_hook(bus, stub):
    bus.send_all({depth: b'{"instances":%b}' % (b"[" * depth + b"]" * depth) for depth in (255, 900)})
    forwarder = bus.forwarder(stub.url, hooks__custom={"quiet": "builtins:id"})
    forwarder.wait_metric("inferbus_hook_outcomes_total", 2, status="ok")
    assert [result["status"] for _, result in sorted(bus.results.by_id(2).items())] == ["ok", "error"]


def test_a_callback_can_use_mtls_and_a_bearer_token_or_a_tasks_own_certificate(bus, stub):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.verify_mode = ssl.CERT_REQUIRED
    authority.configure_trust(context)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(bus.folder / "ca.pem")
    authority.issue_cert("forwarder").private_key_and_cert_chain_pem.write_to_path(bus.folder / "client.pem")
    (bus.folder / "token").write_text("sesame")
    with StubModel(tls=context) as receiver:
        receiver.behaviour = lambda call: web.Response()
        tls = {"ca_file": "ca.pem", "cert_file": "client.pem"}
        bus.send(rows(1))
        own = authority.issue_cert("task")
        auth = {
            "kind": "mtls",
            "cert": own.cert_chain_pems[0].bytes().decode(),
            "key": own.private_key_pem.bytes().decode(),
        }
        bus.send({"args": rows(2), "callback_auth": auth}, "own")
        callback = {"url": receiver.url, "token_file": "token", "tls": tls}
        bus.forwarder(stub.url, "http", dialect="llm-engine", hooks__callback=callback)
        wait_for(lambda: len(receiver.calls) == 2)
    tokens = {call.json["task_id"] == "own": call.headers.get("authorization") for call in receiver.calls}
    assert tokens == {False: "Bearer sesame", True: None}


@pytest.mark.parametrize(
    ("url", "allowed"),
    [
        ("https://app.example/hooks", True),
        ("https://APP.example:443/hooks/a?b=/../", True),
        ("https://a.teams.example/x", True),
        ("https://app.example/hooks-admin", False),
        ("https://app.example/hooks/../admin", False),
        ("https://app.example/hooks/%2e%2e/admin", False),
        ("https://app.example/hooks/..;/admin", False),
        ("https://app.example.other.example/hooks", False),
        ("https://app.example@other.example/hooks", False),
        ("https://other.example/?.teams.example/", False),
        ("https://otherteams.example/", False),
        ("https://app.example:8443/hooks", False),
        ("http://app.example/hooks", False),
        ("https://app.example/hooks\n", False),
        ("", False),
    ],
)
def test_the_allow_list_matches_scheme_host_port_and_path(url, allowed):
    patterns = ["https://app.example/hooks", "https://*.teams.example"]
    if allowed:
        assert check_callback(url, patterns) == url
    with pytest.raises(InvalidRequest):
        check_callback(url, [] if allowed else patterns)


def test_the_request_log_and_a_hook_of_ones_own_see_request_and_outcome_without_credentials(bus, stub):
    (bus.folder / "mine.py").write_text(
        "def note(event):\n"
        "    open(f'{event.result.id}.txt', 'w').write(f'{event.request.body} {event.result.status}')\n"
        "async def fail(event):\n"
        "    raise RuntimeError('no')\n"
    )
    log = f"{bus.name}.log"
    bus.create(log, max_message_bytes=5000)
    bus.send(rows(1), "good", key=b"k", headers={"Authorization": "Bearer sesame", "team": "risk"})
    bus.send_all({"bad": b"broken", "large": rows("x" * 10_000)})
    hooks = {"request_log": log, "custom": {"note": "mine:note", "fail": "mine:fail"}, "attempts": 1}
    forwarder = bus.forwarder(stub.url, hooks=hooks)

    events = bus.watch(log).by_id(3)
    assert events["good"]["result"] == bus.results.by_id(3)["good"]
    headers = {"inferbus-id": "good", "team": "risk"}
    assert events["good"]["request"] == {
        "key": "k",
        "headers": headers,
        "content_type": "application/json",
        "body": rows(1),
    }
    assert (events["large"]["truncated"], events["large"]["result"]["status"]) == (True, "ok")
    forwarder.wait_metric("inferbus_hook_outcomes_total", 3, hook="note", status="ok")
    forwarder.wait_metric("inferbus_hook_outcomes_total", 3, hook="fail", status="failed")
    assert (bus.folder / "bad.txt").read_text() == "broken error"


def test_a_request_is_pending_then_started_and_stuck_then_done(bus, stub):
    stub.hold("slow")
    bus.create(bus.requests)
    with Client(bus.bootstrap) as client:
        ids = [client.send(bus.name, rows("slow")), client.send(bus.name, rows("slow"), id="my-own")]
        bus.send(rows("slow"))
        ids.append(f"{bus.requests}-0-2")
        assert {client.state(bus.name, id).status for id in ids} == {"pending"}

        forwarder = bus.forwarder(stub.url, track_started=True, stuck_after="200ms")
        forwarder.wait_metric("inferbus_stuck", 3)
        wait_for(lambda: {client.state(bus.name, id).status for id in ids} == {"started"})
        assert json.loads(bus.run("result", bus.name, "my-own", status=3).stdout)["status"] == "started"

        stub.release()
        bus.results.wait(3)
        bus.send_all({n: rows(n) for n in range(1500)})
        bus.results.wait(1503)
        assert [client.state(bus.name, id).result.output for id in ids] == [{"predictions": ["slow"]}] * 3
    assert json.loads(bus.run("result", bus.name, "my-own").stdout)["status"] == "ok"
    wait_for(lambda: forwarder.metric("inferbus_stuck") == 0)


def test_the_operators_callback_credentials_go_only_to_the_operators_host(bus, stub, receiver):
    bus.send(rows(1), headers={"inferbus-callback": receiver.url})
    callback = {"url": f"{stub.url}/done", "username": "me", "password": "pw"}
    bus.forwarder(stub.url, hooks__callback=callback, allow__callbacks=[receiver.url])
    assert "authorization" not in wait_for(lambda: receiver.calls)[0].headers


def test_a_hook_of_ones_own_that_hangs_cannot_keep_the_forwarder_from_stopping(bus, stub):
    (bus.folder / "mine.py").write_text("import time\ndef hang(event):\n    time.sleep(600)\n")
    bus.send(rows(1))
    forwarder = bus.forwarder(stub.url, hooks__custom={"hang": "mine:hang"}, drain_timeout="0s")
    forwarder.wait_metric("inferbus_hook_attempts_total", 1)
    assert forwarder.stop() == 0
