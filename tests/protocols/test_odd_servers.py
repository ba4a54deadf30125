"""Our HTTP connections against aiohttp's, on servers that bend or break the protocol."""

import asyncio
import gzip
import random
import zlib
from contextlib import asynccontextmanager, suppress

import aiohttp
import cramjam
import pytest
import uvloop

from inferbus.config import ModelSettings
from inferbus.payload.compression import zstd
from inferbus.transport import pool
from inferbus.transport.credentials import Credentials
from inferbus.transport.faults import Cause, Fault
from inferbus.transport.http import HttpTransport

OK = b"HTTP/1.1 200 OK\r\n"
CHUNKED = OK + b"Transfer-Encoding: chunked\r\n\r\n"
BROKEN = "broken"


def sized(body, *headers, start=OK):
    return start + b"".join(each + b"\r\n" for each in headers) + b"Content-Length: %d\r\n\r\n%b" % (len(body), body)


def packed(coding, body):
    return sized(bytes(body), b"Content-Encoding: " + coding)


# The server closes the connection after each of these.
REPLIES = {
    "plain": (sized(b"hello", b"CONTENT-type:  text/plain "), b"hello"),
    "empty": (sized(b""), b""),
    "no reason": (sized(b"hello", start=b"HTTP/1.1 200\r\n"), b"hello"),
    "no content": (b"HTTP/1.1 204 No Content\r\n\r\n", b""),
    "an error": (sized(b"later", b"Retry-After: 2", start=b"HTTP/1.1 429 Slow Down\r\n"), b"later"),
    "a redirect": (sized(b"", b"Location: /elsewhere", start=b"HTTP/1.1 307 Moved\r\n"), b""),
    "chunks": (CHUNKED + b"2\r\nhe\r\n3;note=1\r\nllo\r\n0\r\n\r\n", b"hello"),
    "a trailer": (CHUNKED + b"5\r\nhello\r\n0\r\nContent-Type: late\r\n\r\n", b"hello"),
    "a padded chunk size": (CHUNKED + b"5  \r\nhello\r\n0\r\n\r\n", b"hello"),
    "until the end": (OK + b"\r\nhello", b"hello"),
    "HTTP/1.0": (b"HTTP/1.0 200 OK\r\n\r\nhello", b"hello"),
    "bare line feeds": (b"HTTP/1.1 200 OK\nContent-Length: 5\n\nhello", b"hello"),
    "a header in Latin-1": (sized(b"hello", b"X-Name: caf\xe9"), b"hello"),
    "continue": (b"HTTP/1.1 100 Continue\r\n\r\n" + sized(b"hello"), b"hello"),
    "early hints": (b"HTTP/1.1 103 Early Hints\r\nContent-Type: early\r\n\r\n" * 2 + sized(b"hello"), b"hello"),
    "gzip": (packed(b"GZIP", gzip.compress(b"hello")), b"hello"),
    "deflate": (packed(b"deflate", zlib.compress(b"hello")), b"hello"),
    "bare deflate": (packed(b"deflate", zlib.compress(b"hello", wbits=-15)), b"hello"),
    "zstd": (packed(b"zstd", zstd.compress(b"hel") + zstd.compress(b"lo")), b"hello"),
    "identity": (packed(b"identity", b"hello"), b"hello"),
    "not gzip": (packed(b"gzip", b"hello, hello"), BROKEN),
    "nothing": (b"", BROKEN),
    "half a head": (OK + b"Content-Le", BROKEN),
    "half a body": (sized(b"hello")[:-2], BROKEN),
    "half the chunks": (CHUNKED + b"2\r\nhe\r\n", BROKEN),
    "only a 100": (b"HTTP/1.1 100 Continue\r\n\r\n", BROKEN),
    "two lengths": (sized(b"hello", b"Content-Length: 2"), BROKEN),
    "a length and chunks": (sized(b"5\r\nhello\r\n0\r\n\r\n", b"Transfer-Encoding: chunked"), BROKEN),
    "gRPC": (b"\x00\x00\x06\x04\x00\x00\x00\x00\x00\x00\x05\x00\x00\x40\x00", BROKEN),
    "an endless header": (OK + b"X: " + b"x" * 3_000_000 + b"\r\n\r\n", BROKEN),
}


@asynccontextmanager
async def serving(answer, **settings):
    """`answer` is given each request's head and body, and says whether to keep the connection."""

    async def serve(reader, writer):
        connections.append(writer)
        with suppress(OSError, EOFError):
            while True:
                head = await reader.readuntil(b"\r\n\r\n")
                length = int(head.lower().partition(b"content-length: ")[2].split()[0])
                if not await answer(head, await reader.readexactly(min(length, 1000)), writer):
                    break
        writer.close()

    connections, server = [], await asyncio.start_server(serve, "127.0.0.1", 0)
    url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
    ours = HttpTransport(url, ModelSettings(url=url, **settings), Credentials(url, {}, None))
    ours.url, ours.connections = url, connections
    try:
        async with asyncio.timeout(60):
            yield ours
    finally:
        await ours.close()
        server.close()


def saying(reply, piece=10**9):
    async def answer(head, body, writer):
        for at in range(0, len(reply), piece):
            writer.write(reply[at : at + piece])
            await asyncio.sleep(0.001)

    return answer


@pytest.mark.parametrize("name", REPLIES)
def test_a_reply_reads_as_it_does_with_aiohttp_however_it_is_cut(name):
    reply, expected = REPLIES[name]

    async def read_ours(piece):
        async with serving(saying(reply, piece)) as ours:
            with suppress(Fault):
                response = await ours.post("/", b"x", "text/plain")
                return response.status, response.headers.get("Content-Type"), response.body
        return BROKEN

    async def read_theirs():
        async with serving(saying(reply)) as ours, aiohttp.ClientSession() as session:
            with suppress(aiohttp.ClientError):
                response = await session.post(ours.url, data=b"x", allow_redirects=False)
                return response.status, response.headers.get("Content-Type", "").strip() or None, await response.read()
        return BROKEN

    theirs = uvloop.run(read_theirs())
    assert expected == (theirs if theirs == BROKEN else theirs[2])
    for piece in (10**9, max(3, len(reply) // 20)):
        assert uvloop.run(read_ours(piece)) == theirs


@pytest.mark.parametrize(
    ("reply", "words"),
    [
        (sized(b"x" * 2000), "over 1,000 bytes"),
        (OK + b"\r\n" + b"x" * 2000, "over 1,000 bytes"),
        (packed(b"gzip", gzip.compress(bytes(100_000))), "over 1,000 bytes"),
        (packed(b"br", cramjam.brotli.compress(bytes(100_000))), "over 1,000 bytes"),
        (packed(b"gzip", gzip.compress(b"hello")[:-9]), "cut short"),
    ],
)
def test_a_reply_that_is_too_large_or_cut_short_is_no_answer(reply, words):
    async def main():
        async with serving(saying(reply), max_reply_bytes=1000) as ours:
            await ours.post("/", b"x", "text/plain")

    with pytest.raises(Fault, match=words):
        uvloop.run(main())


def test_no_reply_reaches_another_request():
    """Among replies that come twice, early, or after their caller has left, and connections that are closed."""
    chance = random.Random(7)

    async def answer(head, body, writer):
        await asyncio.sleep(chance.random() / 200)
        extra = chance.choice([b"", b"", b"", b"\r\n", sized(b"wrong"), OK, b"junk"])
        writer.write(sized(body[:6], *[b"Connection: close"] * (chance.random() < 0.1)) + extra)
        return chance.random() < 0.9

    async def call(ours, numbers, answered):
        for number in numbers:
            body = b"%06d" % number + b"x" * (8_000_000 if number % 97 == 0 else 0)
            with suppress(TimeoutError, Fault):
                async with asyncio.timeout(0.002 if number % 5 == 0 else None):
                    answered[body[:6]] = (await ours.post("/", body, "text/plain")).body

    async def main():
        async with serving(answer) as ours:
            numbers, answered = iter(range(1500)), {}
            await asyncio.gather(*(call(ours, numbers, answered) for _ in range(16)))
        assert len(ours.connections) < len(answered) and len(answered) > 750
        assert list(answered) == list(answered.values())

    uvloop.run(main())


def test_a_connection_is_kept_until_either_side_finds_it_idle(monkeypatch):
    async def answer(head, body, writer):
        writer.write(sized(body))
        return True

    async def main():
        async with serving(answer) as ours:
            for _ in range(3):
                await ours.post("/", b"a", "text/plain")
            assert len(ours.connections) == 1
            ours.connections[0].close()
            await asyncio.sleep(0.2)
            assert (await ours.post("/", b"b", "text/plain")).body == b"b"
            monkeypatch.setattr(pool, "IDLE_TIMEOUT", 0)
            while not ours.connections[1].is_closing():
                await asyncio.sleep(0.05)

    uvloop.run(main())


def test_no_text_splits_a_request():
    heads = []

    async def answer(head, body, writer):
        heads.append(head)
        writer.write(sized(body))

    async def main():
        async with serving(answer) as ours:
            for kind, extra in (("a\r\nX: 1", {}), ("a", {"X": "1\nY: 2"}), ("a", {"X: 1\r\nY": "2"}), ("a\0", {})):
                with pytest.raises(Fault) as refusal:
                    await ours.post("/", b"x", kind, extra)
                assert refusal.value.cause is Cause.REJECTED
            await ours.post("/a b\r\nX: é", b"x", "a", {"Content-Length": "0", "Transfer-Encoding": "chunked"})

    uvloop.run(main())
    (head,) = heads
    assert head.startswith(b"POST /a%20b%0D%0AX:%20%C3%A9 HTTP/1.1\r\n")
    assert head.endswith(b"content-type: a\r\ncontent-length: 1\r\n\r\n")
