"""A rescore of a large table, and what it costs the live changes."""

import subprocess
import time
from contextlib import closing
from functools import partial
from statistics import quantiles
from typing import NamedTuple

from confluent_kafka import Consumer, Producer, TopicPartition

from benchmarks.forwarder.report import Score, in_turn
from benchmarks.rig import INFERBUS, REQUEST, Rig, median_and_spread, print_table, wait_until

KEYS, FEWER_KEYS = 1_000_000, 200_000
CALL_MS, MAX_BATCH = 50, 32
LIVE_RATE, IDLE_SECONDS = 20, 10


class Rescore(NamedTuple):
    idle_p99: float
    p99: float
    rate: float
    resident_mb: float


def rescore(rig: Rig, runs: int) -> list[Score]:
    url = rig.timed_model(CALL_MS)
    workers = {f"{keys:,}": partial(_rescore, rig, url, rig.backlog(keys), keys) for keys in (FEWER_KEYS, KEYS)}
    measured = in_turn(workers, runs)
    rows = [(name, *map(median_and_spread, zip(*each, strict=True))) for name, each in measured.items()]
    print_table(("keys", "live p99 ms, idle", "during the rescore", "keys a second", "most MB"), rows)
    small, large = measured.values()
    growth = [more.resident_mb / fewer.resident_mb for fewer, more in zip(small, large, strict=True)]
    return [
        Score("live p99's rise in a rescore, in calls", [(r.p99 - r.idle_p99) / CALL_MS for r in large], 1, True),
        Score("a rescore's memory with five times the keys", growth, 1.1, True),
    ]


def _rescore(rig: Rig, url: str, source: str, keys: int) -> Rescore:
    name, results = rig.result_topic()
    rig.create([scored := f"{name}.scored", live := f"{name}.live"])
    emit = f"[{{topic: {scored}}}, {{topic: {live}, when: \"key == 'live'\", tombstones: false}}]"
    flags = f"--source={source}", "--source-start=latest", "--set=source.table=true", f"--set=emit={emit}"
    command = rig.forwarder(f"{name}.requests", url, *flags, f"--max-batch={MAX_BATCH}", "--results=failures")
    producer = Producer({**rig.settings, "linger.ms": 0, "socket.nagle.disable": True})
    settings = {**rig.settings, "group.id": "live", "socket.nagle.disable": True}
    with rig.running(command(name, results)) as worker, closing(Consumer(settings)) as consumer:
        consumer.assign([TopicPartition(live, 0, 0)])

        def trip(patience: float = 60) -> float:
            sent = time.perf_counter()
            producer.produce(source, REQUEST, "live")
            consumer.poll(patience)
            took = time.perf_counter() - sent
            time.sleep(1 / LIVE_RATE)
            return took * 1000

        wait_until(lambda: trip(2) < 2000)
        while consumer.poll(1):
            pass
        idle = [trip() for _ in range(IDLE_SECONDS * LIVE_RATE)]
        subprocess.run([*INFERBUS, "rescore", name, f"--bootstrap={rig.bootstrap}"], check=True, capture_output=True)
        began, busy, resident = time.monotonic(), list[float](), 0
        while rig.written(scored) < keys + len(idle) + len(busy):
            busy += [trip() for _ in range(5)]
            resident = max(resident, worker.memory_info().rss)
        rate = keys / (time.monotonic() - began)
    return Rescore(quantiles(idle, n=100)[98], quantiles(busy, n=100)[98], rate, resident / 1e6)
