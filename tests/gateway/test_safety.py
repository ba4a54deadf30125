import gzip
import json
import socket
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import pytest

from inferbus.errors import ConfigError
from inferbus_gateway.tokens import read_tokens, tokens_left_in
from tests.gateway.serving import configure, serve, start_gateway, topic, wait_for_status
from tests.support.stub import rows

SUBMIT = "/models/m/requests"
WEB, SHOP, ON_CALL = (f"{name}-0123456789abcdef" for name in ("web", "shop", "on-call"))
TOKENS = [
    {"name": "web", "token": WEB, "names": ["m"]},
    {"name": "shop", "token": SHOP, "names": ["*"], "queues": ["*"]},
    {"name": "on-call", "token": ON_CALL, "operator": True},
]


def test_a_token_uses_only_its_names_and_queues_and_sees_only_its_own_requests(bus, stub):
    (file := bus.folder / "tokens.yaml").write_text(json.dumps(TOKENS))
    gateway = serve(bus, stub.url, {"tokens_file": "tokens.yaml"}, queues={"bulk": {}})

    def ask(token, verb, path, **headers):
        return gateway.http.request(verb, path, json=rows(1), headers={"Authorization": f"Bearer {token}", **headers})

    own, other = (
        ask(each, "POST", f"{SUBMIT}?wait=60s", **{"Idempotency-Key": "k"}).json()["id"] for each in (WEB, SHOP)
    )
    expected = {
        ("wrong", "POST", SUBMIT): 401,
        (WEB, "POST", "/models/other/requests"): 403,
        (WEB, "POST", f"{SUBMIT}?queue=bulk"): 403,
        (SHOP, "POST", f"{SUBMIT}?queue=bulk"): 202,
        (WEB, "GET", f"{SUBMIT}/{own}"): 200,
        (WEB, "GET", f"{SUBMIT}/{other}"): 404,
        (WEB, "DELETE", f"{SUBMIT}/{other}"): 404,
        (WEB, "GET", f"/v1/async-tasks/{other}"): 404,
        (SHOP, "GET", "/api/status"): 403,
        (SHOP, "GET", "/metrics"): 403,
        (SHOP, "POST", "/api/models/m/pause"): 403,
        (ON_CALL, "GET", f"{SUBMIT}/{other}"): 200,
        (ON_CALL, "GET", "/api/status"): 200,
        (ON_CALL, "POST", "/v1/models/m:predict"): 403,
    }
    assert {call: ask(*call).status_code for call in expected} == expected
    assert gateway.http.get(f"/v1/async-tasks/{own}", auth=(WEB, "")).status_code == 200

    assert answer_to(gateway, f"GET / HTTP/1.1\r\nAuthorization : Bearer {WEB}\r\n\r\n").endswith(b" 400")

    file.write_text(f"- {{name: web, token: {WEB}")
    gateway.wait_for_log("is not YAML")
    assert ask(WEB, "GET", f"{SUBMIT}/{own}").status_code == 200
    assert ask(SHOP, "GET", f"{SUBMIT}/{other}").status_code == 401
    file.write_text(json.dumps([TOKENS[0] | {"token": f"new-{WEB}"}]))
    wait_for_status(lambda: ask(WEB, "GET", f"{SUBMIT}/{own}"), 401)
    assert ask(f"new-{WEB}", "GET", f"{SUBMIT}/{own}").status_code == 200
    seen = [(each.headers, each.value) for kind in ("requests", "results") for each in topic(bus, kind).to_the_end()]
    assert len(seen) >= 4 and WEB not in f"{seen}{gateway.log}{[call.headers for call in stub.calls]}"


@pytest.mark.parametrize(
    "content",
    [f"web: {WEB}", f"- {{name: a, token: {WEB}, {WEB}: 1}}", "- {name: a, token: short}", json.dumps([TOKENS[0]] * 2)],
)
def test_a_wrong_file_of_tokens_is_refused_without_repeating_it(tmp_path, content):
    (tmp_path / "tokens").write_text(content)
    with pytest.raises(ConfigError) as refusal:
        read_tokens(tmp_path / "tokens")
    assert WEB not in str(refusal.value)


@pytest.mark.parametrize(
    ("content", "left"),
    [
        (None, []),
        (json.dumps(TOKENS[:2])[:-1], ["shop", "web"]),
        (f"- {{name: web, token: {WEB}\n# - {{name: shop, token: {SHOP}}}", ["web"]),
        (f"- {{name: web, token: new-{WEB}}}  # was {WEB}\n- {{name: shop, token: '{SHOP}'", ["shop"]),
        (json.dumps([TOKENS[0] | {"revoked": True}, TOKENS[1]]), ["shop"]),
        (json.dumps([TOKENS[0], TOKENS[0], TOKENS[1]]), ["shop"]),
        (f"web: {WEB}", []),
    ],
)
def test_a_broken_or_missing_file_keeps_no_token_that_has_left_it(tmp_path, content, left):
    (file := tmp_path / "tokens").write_text(json.dumps(TOKENS))
    known = read_tokens(file)
    file.unlink()
    if content:
        file.write_text(content)
    assert sorted(caller.name for caller in tokens_left_in(file, known).values()) == left


def test_an_address_beyond_loopback_needs_tokens_or_an_explicit_no(bus):
    configure(bus, gateway={"host": "0.0.0.0"})
    assert "give --tokens-file, or --no-auth" in bus.run("gateway", status=1).stderr
    assert "give --tokens-file, or --no-auth" in bus.run("check", status=1).stdout


def test_a_page_on_another_site_can_neither_read_nor_act(bus, stub):
    configure(bus, models={"m": {"url": stub.url}}, gateway={"host_names": ["*.example.com"]})
    gateway = start_gateway(bus)
    foreign = [
        {"Origin": "https://other.example"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
        {"Host": "rebound.example:80", "Origin": "http://rebound.example:80", "Sec-Fetch-Site": "same-origin"},
    ]
    for headers in foreign:
        for verb, path in (("POST", SUBMIT), ("POST", "/api/models/m/pause"), ("GET", "/api/status")):
            refused = gateway.http.request(verb, path, content="{}", headers=headers)
            assert refused.status_code == 403 and "access-control-allow-origin" not in refused.headers
    assert not topic(bus, "requests").to_the_end()
    for headers in ({"Origin": gateway.url}, {"Host": "localhost:1"}, {"Host": "models.example.com"}):
        assert gateway.http.post(SUBMIT, content="{}", headers=headers).status_code == 202
    assert "frame-ancestors 'none'" in gateway.http.get("/").headers["content-security-policy"]


def answer_to(gateway, sent):
    with socket.create_connection(("127.0.0.1", urlsplit(gateway.url).port), timeout=60) as connection:
        connection.sendall(sent.encode())
        return connection.recv(12)


def test_what_is_too_large_too_slow_or_too_much_is_refused_and_others_are_served(bus, stub):
    stub.hold("slow")
    limits = {"max_body_bytes": "1KB", "read_timeout": "2s", "max_waiting": 2, "max_lag": 5}
    gateway = serve(bus, stub.url, limits, queues={"urgent": {"priority": 1}})
    head = f"POST {SUBMIT} HTTP/1.1\r\nHost: localhost\r\n"
    assert answer_to(gateway, f"{head}Content-Length: 999999999\r\nExpect: 100-continue\r\n\r\n") == b"HTTP/1.1 413"
    assert answer_to(gateway, f"{head}Content-Length: 9\r\n\r\n{{") == b"HTTP/1.1 408"
    assert answer_to(gateway, head) == b""
    packed = gzip.compress(b" " * 100_000)
    assert gateway.http.post(SUBMIT, content=packed, headers={"Content-Encoding": "gzip"}).status_code == 413
    assert gateway.http.post(SUBMIT, content=iter([b" " * 600] * 2)).status_code == 413

    with ThreadPoolExecutor(2) as pool:
        waiting = [pool.submit(gateway.http.post, f"{SUBMIT}?wait=80s", json=rows("slow")) for _ in range(2)]
        gateway.wait_metric("inferbus_gateway_waiting", 2)
        third = gateway.http.post(f"{SUBMIT}?wait=5s", json=rows("third"))
        assert (third.status_code, third.headers["retry-after"]) == (429, "1")
        assert "are waiting for m" in wait_for_status(lambda: gateway.http.post(SUBMIT, json=rows("slow")), 429).text
        assert gateway.http.post(f"{SUBMIT}?queue=urgent", json=rows(1)).status_code == 202
        stub.release()
    assert [each.result().json()["status"] for each in waiting] == ["ok", "ok"] and not stub.times_called("third")
    wait_for_status(lambda: gateway.http.post(SUBMIT, json=rows(1)), 202)
