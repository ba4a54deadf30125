"""Streamed tokens through the gateway, beside direct calls to the same model: `make bench-streams`."""

import argparse
import asyncio
import json
import re
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from statistics import median, quantiles
from typing import NamedTuple

import psutil
import uvloop

from benchmarks.gateway import gateway
from benchmarks.rig import INFERBUS, Rig, open_rig, print_table, wait_until
from benchmarks.talking_model import TOKENS_A_SECOND
from inferbus.runtime.processes import free_port

SLOTS = 8

_TOKEN = re.compile(rb'"@([\d.]+)"')


class Streamed(NamedTuple):
    first_ms: float
    delays_ms: list[float]  # of each token, from the model to the caller


async def stream(port: int, tokens: int) -> Streamed:
    """A bare HTTP client, so that the load takes little of the machine."""
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    body = json.dumps({"model": "m", "messages": [], "max_tokens": tokens, "stream": True})
    head = f"POST /v1/chat/completions HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n\r\n"
    began, first, delays, left = time.time(), 0.0, list[float](), b""
    writer.write(f"{head}{body}".encode())
    while b"[DONE]" not in (text := left + await reader.read(2**16)) or _TOKEN.search(text):
        if reader.at_eof() or b'"error"' in text:
            sys.exit(f"a stream failed: {text!r}")
        now, (*_, left) = time.time(), _TOKEN.split(text)
        delays += [1000 * (now - float(sent)) for sent in _TOKEN.findall(text)]
        first = first or (now if delays else 0)
        if b"[DONE]" in left:
            break
    writer.close()
    if len(delays) != tokens:
        sys.exit(f"a stream had {len(delays)} of its {tokens} tokens")
    return Streamed(1000 * (first - began), delays)


def _p50_and_p99(values: list[float]) -> tuple[float, float]:
    cuts = quantiles(values, n=100, method="inclusive")
    return cuts[49], cuts[98]


async def first_tokens(direct: int, through: int, count: int) -> None:
    """One caller, who takes turns between the two. The first half warms the broker up."""
    pairs = [[(await stream(port, 2)).first_ms for port in (direct, through)] for _ in range(2 * count)][count:]
    own, ours = (_p50_and_p99([pair[side] for pair in pairs]) for side in (0, 1))
    rows = {"directly": own, "through the gateway": ours, "later by": (ours[0] - own[0], ours[1] - own[1])}
    print_table(("first token", "p50 ms", "p99 ms"), [(who, f"{a:.1f}", f"{b:.1f}") for who, (a, b) in rows.items()])


async def at_once(port: int, count: int, seconds: int, services: list[psutil.Process]) -> list[str]:
    """The streams begin over one second."""

    async def start(number: int) -> Streamed:
        await asyncio.sleep(number / count)
        return await stream(port, seconds * TOKENS_A_SECOND)

    for service in services:
        service.cpu_percent()
    streams = await asyncio.gather(*map(start, range(count)))
    delays = [delay for each in streams for delay in each.delays_ms]
    times = *_p50_and_p99([each.first_ms for each in streams]), *_p50_and_p99(delays)
    return [
        f"{len(delays):,}",
        *(f"{each:.1f}" for each in times),
        *(f"{each.cpu_percent():.0f}%" for each in services),
    ]


@contextmanager
def serving(rig: Rig, name: str, slots: int, *flags: str) -> Iterator[tuple[int, int, list[psutil.Process]]]:
    """Yields the ports of a model and of a gateway in front of it, and the forwarder's and the gateway's processes."""
    direct = free_port()
    url = rig.serve(direct, sys.executable, "-m", "benchmarks.talking_model", str(direct), str(slots))
    own = f"--url={url}", "--protocol=openai", f"--concurrency={slots}", "--log-level=error", *flags
    command = *INFERBUS, "forwarder", "m", *own, f"--bootstrap={rig.bootstrap}", f"--set=kafka.prefix={name}"
    with rig.running(command) as forwarder, gateway(rig, name) as (through, process):
        yield direct, through, [forwarder, process]


def beside_bulk(rig: Rig, max_calls: str) -> list[str]:
    """Compares a chat's first token before and after a backlog of answers that take from 1 to 2 s."""

    async def first_token(port: int, count: int) -> float:
        return median([(await stream(port, 2)).first_ms for _ in range(count)])

    name, queue = rig.new_name(), f"--set=queues={{bulk: {{priority: -1, max_calls: {max_calls}}}}}"
    rig.create([bulk := f"{name}.m.requests.bulk", results := f"{name}.m.results"])
    with serving(rig, name, SLOTS, queue) as (_, through, _):
        idle = [uvloop.run(first_token(through, 100)) for _ in range(2)][-1]
        for seconds in [1 + number % 11 / 10 for number in range(500)]:
            rig.fill(bulk, 1, value=json.dumps({"messages": [], "max_tokens": int(seconds * TOKENS_A_SECOND)}).encode())
        wait_until(lambda: rig.written(results) > 200 + SLOTS)
        busy = uvloop.run(first_token(through, 100))
    return [max_calls, f"{idle:.1f}", f"{busy:.1f}", f"{busy / idle:.2f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=1000, help="for the first token")
    parser.add_argument("--streams", type=int, default=200)
    parser.add_argument("--seconds", type=int, default=20, help="that each of those streams lasts")
    given = parser.parse_args()
    with open_rig() as rig:
        with serving(rig, rig.new_name(), given.streams) as (direct, through, services):
            uvloop.run(first_tokens(direct, through, given.calls))
            rows = [
                [who, *uvloop.run(at_once(port, given.streams, given.seconds, services))]
                for who, port in (("directly", direct), ("through the gateway", through))
            ]
        capped = [beside_bulk(rig, max_calls) for max_calls in ("100%", "50%")]
    print_table(("the bulk queue's max_calls", "first token p50 ms, idle", "beside bulk work", "ratio"), capped)
    headings = "tokens", "first token p50 ms", "p99", "each token's delay p50 ms", "p99", "forwarder CPU", "gateway CPU"
    print_table((f"{given.streams} streams of {TOKENS_A_SECOND} tokens a second", *headings), rows)


if __name__ == "__main__":
    main()
