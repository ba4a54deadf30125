"""The gateway beside FastAPI, with a million results, and with 5,000 waiting callers: `make bench-gateway`."""

import asyncio
import json
import random
import re
import resource
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from statistics import quantiles
from urllib.request import urlopen

import psutil
import uvloop
from confluent_kafka import Producer

from benchmarks.rig import INFERBUS, REQUEST, Rig, median_and_spread, print_table, run_parts, wait_until
from inferbus.requester.records import new_id
from inferbus.runtime.processes import free_port, is_listening

CONNECTIONS, SECONDS = 128, 8
WAITERS = 5000

_LENGTH = re.compile(rb"(?i)content-length: (\d+)")


class Connection:
    """A bare HTTP client, so that the load takes little of the machine."""

    async def open(self, port: int) -> "Connection":
        self._reader, self._writer = await asyncio.open_connection("127.0.0.1", port)
        return self

    async def ask(self, line: str, body: bytes = b"") -> int:
        head = f"{line} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n\r\n"
        self._writer.write(head.encode() + body)
        answer = await self._reader.readuntil(b"\r\n\r\n")
        await self._reader.readexactly(int(_LENGTH.findall(answer)[0]))
        return int(answer[9:12])

    def close(self) -> None:
        self._writer.close()


@contextmanager
def gateway(rig: Rig, name: str) -> Iterator[tuple[int, psutil.Process]]:
    """It has a prefix of its own, and serves the model `m`."""

    def is_ready() -> bool:
        with suppress(OSError), urlopen(f"http://127.0.0.1:{port}/readyz"):
            return True
        return False

    port, model = free_port(), "--set=models.m.url=http://127.0.0.1:1"
    with rig.running([*INFERBUS, "gateway", f"--port={port}", model, *_common(rig, name)]) as process:
        wait_until(is_ready)
        yield port, process


def _common(rig: Rig, name: str) -> tuple[str, ...]:
    return f"--bootstrap={rig.bootstrap}", f"--set=kafka.prefix={name}", "--log-level=error"


async def _submit_for_a_while(port: int, process: psutil.Process) -> tuple[float, float]:
    """Submits a second, and µs of CPU for each, after a second to warm up."""
    done = 0

    async def keep_submitting() -> None:
        nonlocal done
        connection = await Connection().open(port)
        try:
            while True:
                if await connection.ask("POST /models/m/requests", REQUEST) != 202:
                    sys.exit("a submit was refused")
                done += 1
        finally:
            connection.close()

    async with asyncio.TaskGroup() as tasks:
        load, marks = [tasks.create_task(keep_submitting()) for _ in range(CONNECTIONS)], []
        for seconds in (1, SECONDS):
            await asyncio.sleep(seconds)
            marks.append((time.monotonic(), sum(process.cpu_times()[:2]), done))
        for each in load:
            each.cancel()
    took, cpu, count = (end - start for start, end in zip(*marks, strict=True))
    return count / took, cpu / count * 1e6


def submits(rig: Rig, runs: int) -> None:
    pairs = []
    for _ in range(runs + 1):  # the first warms the broker up
        rig.create([f"{(name := rig.new_name())}.m.requests", f"{name}.peer"], partitions=4)
        with gateway(rig, name) as (port, process):
            ours = uvloop.run(_submit_for_a_while(port, process))
        with rig.running(
            [sys.executable, "-m", "benchmarks.fastapi_peer", str(port), rig.bootstrap, f"{name}.peer"]
        ) as peer:
            wait_until(lambda: is_listening(port))
            pairs.append((ours, uvloop.run(_submit_for_a_while(port, peer))))
    rows = [
        (who, *(median_and_spread(pair[side][at] for pair in pairs[1:]) for at in (0, 1)))
        for side, who in enumerate(("the gateway", "FastAPI"))
    ]
    rows.append(("ratio", *(median_and_spread((ours[at] / peer[at] for ours, peer in pairs[1:]), 2) for at in (0, 1))))
    print_table(("", "submits a second", "CPU µs each"), rows)


async def _look_up(port: int, ids: list[str]) -> float:
    """The p99 in ms, of one caller's lookups."""
    connection, times = await Connection().open(port), []
    for each in ids:
        began = time.perf_counter()
        if await connection.ask(f"GET /models/m/requests/{each}") != 200:
            sys.exit("a result was not found")
        times.append(1000 * (time.perf_counter() - began))
    connection.close()
    return quantiles(times[200:], n=100)[98]


def lookups(rig: Rig, runs: int) -> None:
    rows = []
    for count in (1000, 1_000_000):
        rig.create(
            topics := [f"{name}.m.{kind}" for name in [rig.new_name()] for kind in ("requests", "results")],
            partitions=4,
        )
        producer, ids = (
            Producer({**rig.settings, "linger.ms": 50, "batch.size": 16384}),
            [new_id() for _ in range(count)],
        )
        for number, each in enumerate(ids):
            result = json.dumps({"id": each, "status": "ok", "output": {"predictions": [number]}})
            producer.produce(topics[0], REQUEST, headers={"inferbus-id": each})
            producer.produce(topics[1], result, headers={"inferbus-id": each, "inferbus-status": "ok"})
            if len(producer) > 50_000:
                producer.flush()
        producer.flush()
        began = time.monotonic()
        with gateway(rig, topics[0].partition(".")[0]) as (port, process):
            ready = time.monotonic() - began
            wait_until(lambda: process.cpu_percent(1) < 10)  # it has indexed all
            times = f"{ready:.0f}", f"{time.monotonic() - began - 1:.0f}"
            p99s = [uvloop.run(_look_up(port, random.Random(run).choices(ids, k=2200))) for run in range(runs)]
            rows.append((f"{count:,}", *times, median_and_spread(p99s, 1), f"{process.memory_info().rss / 1e6:.0f}"))
    print_table(("results", "seconds until ready", "until indexed", "p99 ms", "resident MB"), rows)


def waiters(rig: Rig, runs: int) -> None:
    """The forwarder starts only when all are waiting."""
    name, url = rig.new_name(), rig.timed_model(0)

    def waiting(port: int) -> float:
        with urlopen(f"http://127.0.0.1:{port}/metrics") as metrics:
            return float(re.findall(r"\ninferbus_gateway_waiting\S* (\S+)", metrics.read().decode())[0])

    async def wait(port: int, process: psutil.Process) -> None:
        connections = [await Connection().open(port) for _ in range(WAITERS)]
        answers = asyncio.gather(*(each.ask("POST /models/m/requests?wait=5m", REQUEST) for each in connections))
        await asyncio.to_thread(wait_until, lambda: waiting(port) == WAITERS)
        resident, serving = process.memory_info().rss, (f"--url={url}", "--protocol=v1", "--max-batch=64")
        with rig.running([*INFERBUS, "forwarder", "m", *serving, *_common(rig, name)]):
            answered = (await answers).count(200)
        print_table(
            ("callers waiting", "answered", "resident MB"), [(f"{WAITERS:,}", f"{answered:,}", f"{resident / 1e6:.0f}")]
        )

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, WAITERS + 1000), hard))
    with gateway(rig, name) as (port, process):
        uvloop.run(wait(port, process))


PARTS = {"submits": submits, "lookups": lookups, "waiters": waiters}

if __name__ == "__main__":
    run_parts(__doc__, PARTS)
