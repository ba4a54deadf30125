"""Seats and memory, as callers share them."""

import asyncio
import json
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from urllib.parse import urlsplit

import psutil
from aiohttp import web
from hypothesis import given
from hypothesis import strategies as st

from inferbus.payload import jsontext, media
from inferbus_gateway import embedding
from inferbus_gateway.outputs import joined
from tests.gateway.serving import serve, wait_for_status
from tests.support.stub import rows
from tests.support.waiting import wait_for

SUBMIT = "/models/m/requests"
BUSY, QUIET = (f"{name}-0123456789abcdef" for name in ("busy", "quiet"))
TOKENS = [{"name": token[:4], "token": token, "names": ["m"], "operator": True} for token in (BUSY, QUIET)]


def connect(gateway, sent):
    connection = socket.create_connection(("127.0.0.1", urlsplit(gateway.url).port), timeout=60)
    connection.sendall(sent.encode())
    return connection


def test_a_token_that_takes_all_it_can_leaves_the_others_their_share_and_still_gets_its_results(bus, stub):
    (bus.folder / "tokens.yaml").write_text(json.dumps(TOKENS))
    limits = {"max_waiting": 4, "max_pending_bytes": "40KB", "read_timeout": "60s", "tokens_file": "tokens.yaml"}
    gateway = serve(bus, stub.url, limits)
    stub.hold("slow")

    def ask(token, row, query="?wait=60s", key=""):
        headers = {"Authorization": f"Bearer {token}", "Idempotency-Key": key}
        return gateway.http.post(SUBMIT + query, json=rows(row), headers=headers)

    def poll(id):
        return gateway.http.get(f"{SUBMIT}/{id}?wait=60s", headers={"Authorization": f"Bearer {BUSY}"})

    def metrics():
        return gateway.http.get("/metrics", headers={"Authorization": f"Bearer {QUIET}"}).text

    done = ask(BUSY, 1, key="k").json()
    with ThreadPoolExecutor(3) as pool:
        waiting = [pool.submit(ask, BUSY, "slow") for _ in range(3)]
        wait_for(lambda: 'inferbus_gateway_waiting{model="m"} 3' in metrics())
        assert "as many calls are waiting" in ask(BUSY, "refused").text
        assert ask(BUSY, "refused", key="new").status_code == 429
        assert poll(ask(BUSY, "slow", "").json()["id"]).status_code == 429
        assert poll(done["id"]).json() == ask(BUSY, 1, key="k").json() == done
        assert ask(QUIET, "slow", "?wait=1ms").status_code == 202
        stub.release()
    assert [each.result().status_code for each in waiting] == [200] * 3 and not stub.times_called("refused")

    # A call on a model server's route holds its body while it waits.
    stub.hold("large")
    with ThreadPoolExecutor(1) as pool:
        headers, body = {"Authorization": f"Bearer {BUSY}"}, json.dumps(rows("large")).ljust(41_000)
        large = pool.submit(gateway.http.post, "/v1/models/m:predict", content=body, headers=headers)
        wait_for(lambda: stub.times_called("large"))
        assert "as many bodies and answers" in ask(BUSY, 1, "").text
        assert ask(QUIET, "x" * 9000, "").status_code == 202
        assert poll(done["id"]).json() == done
        stub.release()
    assert large.result().status_code == 200
    wait_for_status(lambda: ask(BUSY, "x" * 9000), 200)


def test_a_stored_output_is_streamed_and_callers_that_never_read_it_are_dropped(bus, stub):
    large = {"predictions": ["x" * 20_000_000]}
    stub.behaviour = lambda call: web.json_response(large)
    store = {"payloads": {"store": str(bus.folder / "store")}}
    gateway = serve(bus, stub.url, {"read_timeout": "2s", "max_pending_bytes": "16MiB"}, others=store)
    process = psutil.Process(gateway.process.pid)
    reply = gateway.http.post("/v1/models/m:predict", json=rows(1))
    assert reply.json() == large
    place, before = f"{SUBMIT}/{reply.headers['inferbus-id']}", process.memory_info().rss

    with ExitStack() as stack:
        stalled = [stack.enter_context(connect(gateway, f"GET {place} HTTP/1.1\r\nHost: a\r\n\r\n")) for _ in range(16)]
        assert [each.recv(12) for each in stalled] == [b"HTTP/1.1 200"] * 16
        assert process.memory_info().rss - before < 60_000_000
        gateway.wait_metric(
            "inferbus_gateway_responses_total", 16, status="499", route="GET /models/{name}/requests/{id}"
        )
        received = b""
        with suppress(ConnectionResetError):
            while piece := stalled[0].recv(2**20):
                received += piece
        assert not received.endswith(b"0\r\n\r\n")
    assert gateway.http.get(place).json()["output"] == large
    task = gateway.http.get(f"/v1/async-tasks/{reply.headers['inferbus-id']}").json()
    assert json.loads(task["result"]["result"]) == large and "Traceback" not in gateway.log


TEXTS = st.lists(st.sampled_from(["NaN", "-Infinity", "\\", '"', "\n", "é", "😀", "a"])).map("".join)
VALUES = st.recursive(st.floats() | TEXTS, lambda inner: st.lists(inner) | st.dictionaries(TEXTS, inner), max_leaves=8)


@given(VALUES, st.integers(1, 12))
def test_an_output_reads_the_same_wherever_it_is_cut(value, size):
    body = json.dumps(value, indent=1, ensure_ascii=False).encode()

    async def pieces():
        for at in range(0, len(body), size):
            yield body[at : at + size]

    ways = {media.JSON: embedding.as_strict_json, media.TEXT: embedding.as_string, media.BINARY: embedding.as_base64}
    for content_type, embed in ways.items():
        assert asyncio.run(joined(embed(pieces()))) == jsontext.encode(media.embed(body, content_type))
