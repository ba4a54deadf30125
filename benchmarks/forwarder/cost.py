"""CPU and throughput against a model that answers at once."""

import os
import shutil
import subprocess
import sys
from functools import partial

import redis
from celery import Celery

from benchmarks import bento
from benchmarks.forwarder.report import Score, compare, ratios
from benchmarks.rig import INFERBUS, LAST_RELEASE, REQUEST, Command, Rig, Run, measure, released, wait_until
from inferbus.runtime.processes import free_port, is_listening

EXACTLY_ONCE = "--delivery=exactly-once"
# nginx always answers with 64 rows, so only full batches may be sent.
MERGED = "--concurrency=8", "--max-batch=64", "--max-wait=1s"


def loop(rig: Rig, kind: str, topic: str, url: str, calls: int, size: int) -> Command:
    start = sys.executable, "-m", "benchmarks.loops", kind, rig.bootstrap
    return lambda group, results: (*start, group, topic, results, url, str(calls), str(size))


def one_a_call(rig: Rig, runs: int) -> list[Score]:
    topic, url = rig.backlog(40_000), rig.instant_model(rows=1)
    ours = partial(rig.forwarder, topic, url, "--concurrency=64")
    rig.meter(ours(EXACTLY_ONCE), 40_000)  # lets the broker's JIT warm up
    faust = sys.executable, "-m", "benchmarks.peers", "faust", rig.bootstrap
    workers = {
        "floor": partial(rig.meter, loop(rig, "floor", topic, url, 64, 1), 30_000),
        "inferbus": partial(rig.meter, ours(), 30_000),
        "inferbus, exactly-once": partial(rig.meter, ours(EXACTLY_ONCE), 30_000),
        "Bento": partial(rig.meter, bento.one_a_call(rig, topic, url), 30_000),
        "Faust agent": partial(rig.meter, lambda group, results: (*faust, group, topic, results, url, "64"), 8_000),
        "Celery on Redis": partial(_celery, rig, url, 3_000),
        "plain aiokafka + httpx loop": partial(rig.meter, loop(rig, "plain", topic, url, 4, 1), 3_000),
    }
    _, inferbus, once, peer, _, celery, plain = compare("one request a call", workers, runs).values()
    return [
        Score("CPU against Bento, one a call", ratios(inferbus, peer, "cpu_us"), 0.3, True),
        Score("rate against Celery", ratios(inferbus, celery, "rate"), 8, False),
        Score("rate against the plain loop", ratios(inferbus, plain, "rate"), 8, False),
        Score("exactly-once rate, one a call", ratios(once, inferbus, "rate"), 0.7, False),
    ]


def merged(rig: Rig, runs: int) -> list[Score]:
    topic, url = rig.backlog(500_000), rig.instant_model(rows=64)
    rig.meter(rig.forwarder(topic, url, *MERGED, EXACTLY_ONCE), 300_000)
    workers = {
        "floor": partial(rig.meter, loop(rig, "floor", topic, url, 8, 64), 300_000),
        "floor, with send_batch and splicing": partial(rig.meter, loop(rig, "tuned", topic, url, 8, 64), 500_000),
        "inferbus": partial(rig.meter, rig.forwarder(topic, url, *MERGED), 300_000),
        "inferbus, exactly-once": partial(rig.meter, rig.forwarder(topic, url, *MERGED, EXACTLY_ONCE), 300_000),
        "Bento": partial(rig.meter, bento.merged(rig, topic, url), 300_000),
    }
    _, _, inferbus, once, peer = compare("64 requests a call", workers, runs).values()
    return [
        Score("CPU against Bento, 64 a call", ratios(inferbus, peer, "cpu_us"), 0.7, True),
        Score("exactly-once rate, 64 a call", ratios(once, inferbus, "rate"), 0.85, False),
    ]


def scale(rig: Rig, runs: int) -> list[Score]:
    few, many, url = rig.backlog(600_000, 10), rig.backlog(600_000, 1000), rig.instant_model(rows=64)
    # The second process joins while the first is at work, so the start is left out for longer.
    meter = partial(rig.meter, requests=560_000, start=0.4)
    workers = {
        "10 partitions": partial(meter, rig.forwarder(few, url, *MERGED)),
        "10 partitions, two processes": partial(meter, rig.forwarder(few, url, *MERGED, "--processes=2")),
        "1,000 partitions": partial(meter, rig.forwarder(many, url, *MERGED)),
    }
    one, two, spread = compare("scale, 64 a call", workers, runs).values()
    return [
        Score("rate of two processes against one", ratios(two, one, "rate"), 1.5, False),
        Score("CPU at 1,000 partitions against 10", ratios(spread, one, "cpu_us"), 1.2, True),
    ]


def last_release(rig: Rig, runs: int) -> list[Score]:
    programs, scores = {"inferbus": INFERBUS, "the last release": released(LAST_RELEASE)}, []
    for size, flags, requests in ((1, ("--concurrency=64",), 30_000), (64, MERGED, 300_000)):
        topic, url = rig.backlog(requests * 16 // 10), rig.instant_model(rows=size)
        rig.meter(rig.forwarder(topic, url, *flags), requests)  # lets the broker's JIT warm up
        workers = {
            name: partial(rig.meter, rig.forwarder(topic, url, *flags, program=program), requests)
            for name, program in programs.items()
        }
        ours, theirs = compare(f"{size} a call, beside the last release", workers, runs).values()
        scores.append(Score(f"CPU against the last release, {size} a call", ratios(ours, theirs, "cpu_us"), 1, True))
    return scores


def _celery(rig: Rig, url: str, requests: int) -> Run:
    if not shutil.which("redis-server"):
        sys.exit("the benchmark needs Redis: `apt install redis-server` or `brew install redis`")
    port = free_port()
    address = f"redis://127.0.0.1:{port}"
    with rig.running(
        ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", ""], stdout=subprocess.DEVNULL
    ):
        wait_until(partial(is_listening, port))
        with Celery(broker=address) as app:
            for _ in range(requests):
                app.send_task("predict", (url, REQUEST.decode()))
        quiet = "--without-gossip", "--without-mingle", "--without-heartbeat", "--loglevel=ERROR"
        command = (
            sys.executable,
            "-m",
            "celery",
            "-q",
            "-A",
            "benchmarks.peers:celery",
            "worker",
            *quiet,
            "--pool=prefork",
            "--concurrency=4",
        )
        store = redis.Redis("127.0.0.1", port)
        with rig.running(command, env=os.environ | {"REDIS_URL": address, "PYTHONWARNINGS": "ignore"}) as worker:
            return measure(worker, lambda: int(str(store.dbsize())), requests)
