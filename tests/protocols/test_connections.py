"""TLS, tokens, routes, addresses, and a protocol of one's own."""

import ssl
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
import trustme
from aiohttp import web

from inferbus import v2_request
from inferbus.payload import jsontext
from inferbus_schemas.protos.v2_pb2 import InferResponse
from tests.support.stub import StubModel, failure, rows
from tests.support.waiting import wait_for

# Stands in for DNS in the forwarder's process: `model.test` has the addresses in a file.
RESOLVER = """
import pathlib, socket
real = socket.getaddrinfo
def lookup(host, *rest, **options):
    hosts = pathlib.Path("addresses").read_text().split() if host == "model.test" else [host]
    return [found for host in hosts for found in real(host, *rest, **options)]
socket.getaddrinfo = lookup
"""


@pytest.fixture
def certificates(tmp_path):
    authority = trustme.CA()
    server, client = authority.issue_cert("localhost"), authority.issue_cert("forwarder")
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    client.private_key_and_cert_chain_pem.write_to_path(tmp_path / "client.pem")
    return authority, server


def grpc_stub(address, seen, credentials=None):
    def infer(request, context):
        seen.append((address.partition(":")[0], dict(context.invocation_metadata())))
        return InferResponse(model_name="stub").SerializeToString()

    server = grpc.server(ThreadPoolExecutor(2))
    handlers = {"ModelInfer": grpc.unary_unary_rpc_method_handler(infer)}
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("inference.GRPCInferenceService", handlers)])
    port = server.add_secure_port(address, credentials) if credentials else server.add_insecure_port(address)
    server.start()
    return server, port


def test_https_with_a_client_certificate_and_a_rotating_token(bus, certificates):
    authority, certificate = certificates
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.verify_mode = ssl.CERT_REQUIRED
    authority.configure_trust(context)
    certificate.configure_cert(context)
    (bus.folder / "token").write_text("expired\n")
    with StubModel(tls=context) as stub:
        stub.behaviour = lambda call: None if call.headers["authorization"] == "Bearer fresh" else failure(401)
        bus.send(rows(1), "a")
        url = f"https://localhost:{stub.port}"
        untrusting = bus.forwarder(url)
        untrusting.wait_for_log("requests wait in Kafka.*CERTIFICATE_VERIFY_FAILED")
        untrusting.stop()
        tls = {"ca_file": "ca.pem", "cert_file": "client.pem"}
        bus.forwarder(url, tls=tls, token_file="token", headers={"X-Team": "risk"}).wait_for_log("HTTP 401")
        (bus.folder / "token").write_text("fresh\n")

        assert bus.results.by_id(1)["a"]["attempts"] == 1
        assert (stub.calls[-1].headers["x-team"], stub.calls[-1].headers["host"]) == ("risk", f"localhost:{stub.port}")


def test_grpcs_with_a_client_certificate_and_a_token(bus, certificates):
    authority, certificate = certificates
    pair = certificate.private_key_pem.bytes(), certificate.cert_chain_pems[0].bytes()
    credentials, seen = grpc.ssl_server_credentials([pair], authority.cert_pem.bytes(), require_client_auth=True), []
    server, port = grpc_stub("127.0.0.1:0", seen, credentials)
    (bus.folder / "token").write_text("sesame")
    bus.send(jsontext.dumps(v2_request(x=[1])), "a")
    tls = {"ca_file": "ca.pem", "cert_file": "client.pem", "server_name": "localhost"}
    bus.forwarder(f"grpcs://127.0.0.1:{port}", "v2", tls=tls, token_file="token")

    assert bus.results.by_id(1)["a"]["status"] == "ok"
    assert seen[0][1]["authorization"] == "Bearer sesame"
    server.stop(0)


@pytest.mark.parametrize("transport", ["http", "grpc"])
def test_calls_spread_over_a_names_addresses_as_they_change(bus, stub, transport):
    (bus.folder / "sitecustomize.py").write_text(RESOLVER)
    (bus.folder / "addresses").write_text("127.0.0.1 127.0.0.3")  # nothing listens on the second
    seen = []
    first, grpc_port = grpc_stub("127.0.0.1:0", seen)
    second, _ = grpc_stub(f"127.0.0.2:{grpc_port}", seen)
    with StubModel("127.0.0.2", stub.port) as added:
        stub.behaviour = added.behaviour = lambda call: web.json_response({"outputs": call.json["inputs"]})
        url = f"http://model.test:{stub.port}" if transport == "http" else f"grpc://model.test:{grpc_port}"
        bus.send_all(dict.fromkeys(range(1000), jsontext.dumps(v2_request(x=[1]))))
        bus.forwarder(url, "v2", max_calls_per_second=20, env={"PYTHONPATH": str(bus.folder)})
        bus.results.wait(5)
        (bus.folder / "addresses").write_text("127.0.0.1 127.0.0.2")

        wait_for(lambda: len(added.calls) + sum(host == "127.0.0.2" for host, _ in seen) >= 3)
        assert {record.json["attempts"] for record in bus.results.to_the_end()} == {1}
    first.stop(0), second.stop(0)


def test_http_has_a_health_route_and_only_the_routes_that_the_config_names(bus, stub):
    stub.ready_status = 404
    bus.send(rows(1), "named", headers={"inferbus-method": "rank"})
    bus.send(rows(1), "unnamed", headers={"inferbus-method": "admin"})
    bus.forwarder(f"{stub.url}/score", "http", health="/up", routes={"rank": "/v2/rank"}).wait_for_log("/up answered")
    stub.ready_status = 200

    results = bus.results.by_id(2)
    assert "use one of: predict, rank" in results["unnamed"]["error"]["message"]
    assert [call.path for call in stub.calls] == ["/v2/rank"]


def test_a_fallback_and_a_health_url_on_other_servers_get_no_credentials(bus, stub):
    (bus.folder / "token").write_text("sesame")
    with StubModel() as fallback, StubModel("127.0.0.2") as status_page:
        stub.behaviour = lambda call: failure(500)
        bus.send(rows(1), "a")
        variants = {"spare": {"url": fallback.url, "fallback": True}}
        health = f"{status_page.url}/up"
        bus.forwarder(stub.url, token_file="token", headers={"api-key": "main"}, health=health, variants=variants)

        assert bus.results.by_id(1)["a"]["variant"] == "spare"
        assert (stub.calls[0].headers["authorization"], stub.calls[0].headers["api-key"]) == ("Bearer sesame", "main")
        for headers in (fallback.calls[0].headers, fallback.probe_headers, status_page.probe_headers):
            assert "host" in headers and "authorization" not in headers and "api-key" not in headers


def test_a_protocol_of_ones_own_is_named_by_import_path(bus, stub):
    (bus.folder / "mine.py").write_text(
        "from inferbus.protocols.v1 import V1\n"
        "class Mine(V1):\n"
        "    def path(self, target):\n"
        "        return '/' + self.settings.options['route']\n"
    )
    bus.send(rows(1), "a")
    bus.forwarder(stub.url, "mine:Mine", options={"route": "guess"})

    assert bus.results.by_id(1)["a"]["status"] == "ok"
    assert stub.calls[0].path == "/guess"


def test_one_replica_that_is_still_loading_fails_no_request(bus, stub):
    (bus.folder / "sitecustomize.py").write_text(RESOLVER)
    (bus.folder / "addresses").write_text("127.0.0.1 127.0.0.2 127.0.0.3")
    with StubModel("127.0.0.2", stub.port), StubModel("127.0.0.3", stub.port) as loading:
        loading.behaviour = lambda call: failure(503)
        bus.send_all({n: rows(n) for n in range(20)})
        bus.forwarder(f"http://model.test:{stub.port}", concurrency=1, env={"PYTHONPATH": str(bus.folder)})
        assert {result["status"] for result in bus.results.by_id(20).values()} == {"ok"}
        assert loading.calls
