"""Proxies, renewed certificates, and connections that go quiet."""

import asyncio
import socket
import ssl
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress

import grpc
import pytest
import trustme

from inferbus.config import ModelSettings
from inferbus.protocols import make_protocol
from inferbus.transport import addresses
from inferbus.transport.faults import Cause, Fault
from inferbus.transport.http import retry_after
from tests.support.stub import StubModel

METHOD = "/test.Model/Call"


@asynccontextmanager
async def calling(url, **settings):
    """Gives a function that makes one call, and one that probes."""
    is_grpc = url.startswith("grpc")
    protocol = make_protocol("m", ModelSettings(url=url, protocol="v2" if is_grpc else "v1", **settings))
    query = None if is_grpc else protocol.prepare(protocol.target, b'{"instances": [1]}', "application/json")
    try:
        yield (lambda body=b"x": protocol.unary(METHOD, body) if is_grpc else protocol.call(query)), protocol.readiness
    finally:
        await protocol.close()


@pytest.fixture
def echo():
    """Starts gRPC servers that echo a body, or fail with a long message if it is a number."""

    def answer(body, context):
        return context.abort(grpc.StatusCode.INVALID_ARGUMENT, "x" * int(body)) if body.isdigit() else body

    def start(credentials=None):
        servers.append(server := grpc.server(ThreadPoolExecutor(2)))
        handlers = {"Call": grpc.unary_unary_rpc_method_handler(answer)}
        server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("test.Model", handlers)])
        at = "127.0.0.1:0"
        port = server.add_secure_port(at, credentials) if credentials else server.add_insecure_port(at)
        server.start()
        return port

    servers = []
    yield start
    for server in servers:
        server.stop(0)


@asynccontextmanager
async def relay(port, heads=None, silent=()):
    """Leads every connection to that port, but for those in `silent`. With `heads`, it is a proxy and notes them."""

    async def pump(reader, writer, number):
        with suppress(OSError):
            while data := await reader.read(2**16):
                writer.write(b"" if number in silent else data)
        writer.close()

    async def serve(reader, writer):
        writers.append(writer)
        number, (their_reader, their_writer) = len(writers), await asyncio.open_connection("127.0.0.1", port)
        if heads is not None:
            heads.append(head := await reader.readuntil(b"\r\n\r\n"))
            writer.write(b"HTTP/1.1 200 OK\r\n\r\n") if head.startswith(b"CONNECT") else their_writer.write(head)
        await asyncio.gather(pump(reader, their_writer, number), pump(their_reader, writer, number))

    writers, server = [], await asyncio.start_server(serve, "127.0.0.1", 0)
    yield server.sockets[0].getsockname()[1]
    server.close()


def serving_context(authority, name):
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert(name).configure_cert(context)
    return context


@pytest.mark.parametrize("scheme", ["http", "https", "grpc"])
def test_a_model_that_only_a_proxy_can_find_is_called_through_it(scheme, echo, tmp_path):
    (authority := trustme.CA()).cert_pem.write_to_path(tmp_path / "ca.pem")
    heads, tls = [], {"ca_file": tmp_path / "ca.pem"}

    async def call(port):
        async with relay(port, heads) as at:
            proxy = f"http://ann:sesame@127.0.0.1:{at}"
            async with calling(f"{scheme}://model.invalid:81", proxy=proxy, tls=tls) as (call, probe):
                assert await call() and (await probe()).ready is not False

    with StubModel(tls=serving_context(authority, "model.invalid") if scheme == "https" else None) as stub:
        asyncio.run(call(echo() if scheme == "grpc" else stub.port))
    assert heads[0].startswith(b"POST http://model.invalid:81/v1/" if scheme == "http" else b"CONNECT model.invalid:81")
    assert all(b"Basic YW5uOnNlc2FtZQ==" in head for head in heads)
    assert scheme != "https" or "proxy-authorization" not in stub.calls[0].headers


@pytest.mark.parametrize("scheme", ["https", "grpcs"])
def test_a_renewed_client_certificate_is_used(scheme, echo, tmp_path):
    authority, tls = trustme.CA(), {"ca_file": tmp_path / "ca.pem", "cert_file": tmp_path / "client.pem"}
    authority.cert_pem.write_to_path(tls["ca_file"])
    trustme.CA().issue_cert("old").private_key_and_cert_chain_pem.write_to_path(tls["cert_file"])
    context, own = serving_context(authority, "127.0.0.1"), authority.issue_cert("127.0.0.1")
    context.verify_mode = ssl.CERT_REQUIRED
    authority.configure_trust(context)
    pair = own.private_key_pem.bytes(), own.cert_chain_pems[0].bytes()

    async def call(port):
        async with calling(f"{scheme}://127.0.0.1:{port}", tls=tls) as (call, _), asyncio.timeout(30):
            with pytest.raises(Fault):
                await call()
            authority.issue_cert("new").private_key_and_cert_chain_pem.write_to_path(tls["cert_file"])
            while True:
                with suppress(Fault):
                    return await call()
                await asyncio.sleep(0.1)

    with StubModel(tls=context) as stub:
        credentials = grpc.ssl_server_credentials([pair], authority.cert_pem.bytes(), require_client_auth=True)
        assert asyncio.run(call(echo(credentials) if scheme == "grpcs" else stub.port))


def test_a_grpc_connection_that_has_gone_silent_is_replaced(echo):
    async def call(silent):
        async with relay(echo(), silent=silent) as port, calling(f"grpc://127.0.0.1:{port}") as (call, _):
            await call()
            silent.add(1)
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(call(), 1.1)
            return await asyncio.wait_for(call(), 30)

    assert asyncio.run(call(set())) == b"x"


@pytest.mark.parametrize(("size", "cause"), [(50_000, Cause.REJECTED), (1_500_000, Cause.FAILED)])
def test_a_long_grpc_error_is_no_overload(echo, size, cause):
    async def call():
        async with calling(f"grpc://127.0.0.1:{echo()}") as (call, _):
            await call(b"%d" % size)

    with pytest.raises(Fault) as raised:
        asyncio.run(call())
    assert raised.value.cause is cause


def test_an_address_that_was_set_aside_gets_no_call_until_it_takes_a_connection(monkeypatch):
    async def turns(known):
        await asyncio.sleep(0.1)
        return {await known.next() for _ in range(4)}

    async def go(listener):
        known = addresses.Addresses("model", port := listener.getsockname()[1])
        monkeypatch.setattr(known, "_look_up", lambda: asyncio.sleep(0, {"127.0.0.1", "127.0.0.2"}))
        await known.next()
        assert known.set_aside(f"127.0.0.1:{port}")
        assert await turns(known) | await turns(known) == {f"127.0.0.2:{port}"}
        listener.listen()
        async with asyncio.timeout(30):
            while len(await turns(known)) < 2:
                pass

    monkeypatch.setattr(addresses, "REFRESH_INTERVAL", 0.02)
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        asyncio.run(go(listener))


def test_retry_after_in_asctime_s_form_is_in_utc_wherever_the_service_runs(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "JST-9")
        time.tzset()
        seconds = retry_after({"retry-after": time.asctime(time.gmtime(time.time() + 100))})
    time.tzset()
    assert 90 < seconds <= 100
