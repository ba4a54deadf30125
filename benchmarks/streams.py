"""Streamed tokens through the gateway, beside direct calls to the same model: `make bench-streams`."""

import argparse
import asyncio
import json
import re
import sys
import time
from statistics import quantiles
from typing import NamedTuple

import psutil
import uvloop

from benchmarks.gateway import gateway
from benchmarks.rig import INFERBUS, open_rig, print_table
from benchmarks.talking_model import TOKENS_A_SECOND
from inferbus.runtime.processes import free_port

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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=1000, help="for the first token")
    parser.add_argument("--streams", type=int, default=200)
    parser.add_argument("--seconds", type=int, default=20, help="that each of those streams lasts")
    given = parser.parse_args()
    with open_rig() as rig:
        name, direct = rig.new_name(), free_port()
        url = rig.serve(direct, sys.executable, "-m", "benchmarks.talking_model", str(direct))
        flags = f"--url={url}", "--protocol=openai", f"--concurrency={given.streams}", "--log-level=error"
        forwarder = *INFERBUS, "forwarder", "m", *flags, f"--bootstrap={rig.bootstrap}", f"--set=kafka.prefix={name}"
        with rig.running(forwarder) as serving, gateway(rig, name) as (through, process):
            uvloop.run(first_tokens(direct, through, given.calls))
            rows = [
                [who, *uvloop.run(at_once(port, given.streams, given.seconds, [serving, process]))]
                for who, port in (("directly", direct), ("through the gateway", through))
            ]
    headings = "tokens", "first token p50 ms", "p99", "each token's delay p50 ms", "p99", "forwarder CPU", "gateway CPU"
    print_table((f"{given.streams} streams of {TOKENS_A_SECOND} tokens a second", *headings), rows)


if __name__ == "__main__":
    main()
