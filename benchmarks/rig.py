"""What the benchmarks share: a broker, model servers, and a meter for a worker process."""

import argparse
import json
import os
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple
from uuid import uuid4

import psutil
from confluent_kafka import Consumer, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic

from inferbus.local.broker import EmbeddedKafka
from inferbus.runtime.processes import Child, Children, free_port, is_listening

REQUEST = json.dumps({"instances": [[round(n * 0.37, 2) for n in range(16)]]}).encode()
INFERBUS = sys.executable, "-m", "inferbus"
FIRST_RELEASE, LAST_RELEASE = "e6bc5e2", "a10d78b"

_NGINX = """
daemon off; master_process off; pid nginx.pid; error_log stderr emerg;
events {{ worker_connections 4096; }}
http {{
    access_log off; keepalive_requests 100000000; default_type application/json; client_max_body_size 0;
    client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
    server {{ listen 127.0.0.1:{port}; location / {{ return 200 '{reply}'; }} }}
}}
"""


class Run(NamedTuple):
    cpu_us: float  # for each request
    rate: float  # requests a second
    resident_mb: float  # the most at any time


Command = Callable[[str, str], Sequence[str]]  # given a consumer group and a result topic


class Rig:
    def __init__(self, folder: Path, bootstrap: str, servers: Children) -> None:
        self.folder = folder
        self.bootstrap = bootstrap
        self.servers = servers
        self.cleanup = ExitStack()
        self.settings: dict[str, str | int | float | bool] = {"bootstrap.servers": bootstrap, "log_level": 0}
        self._admin = AdminClient(self.settings)
        self._watcher = Consumer({**self.settings, "group.id": "meter"})
        self._names = count()

    def instant_model(self, rows: int) -> str:
        return self.answering({"predictions": [0.75] * rows})

    def answering(self, reply: object) -> str:
        """nginx with a fixed reply, which costs little itself."""
        nginx = shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin")
        if not nginx:
            sys.exit("the benchmark needs nginx: `apt install nginx-light` or `brew install nginx`")
        port = free_port()
        config = self.folder / f"nginx-{port}.conf"
        config.write_text(_NGINX.format(port=port, reply=json.dumps(reply)))
        return self.serve(port, nginx, "-e", "stderr", "-p", str(self.folder), "-c", str(config))

    def timed_model(self, call_ms: float, row_ms: float = 0, workers: int = 10**6) -> str:
        port = free_port()
        return self.serve(
            port, sys.executable, "-m", "benchmarks.timed_model", *map(str, (port, call_ms, row_ms, workers))
        )

    def serve(self, port: int, *command: str) -> str:
        child = self.servers.start(f"the server on port {port}", *command, stdout=subprocess.DEVNULL)
        self.cleanup.callback(_kill_with_workers, child)  # Seldon's outlive a SIGTERM to their parent
        wait_until(lambda: is_listening(port), self.servers.check)
        return f"http://127.0.0.1:{port}"

    def new_name(self) -> str:
        return f"bench{next(self._names)}"

    def create(self, topics: Iterable[str], partitions: int = 1) -> None:
        for topic in topics:
            self._admin.create_topics([NewTopic(topic, partitions)])[topic].result()
            wait_until(partial(self._is_led, topic))

    def _is_led(self, topic: str) -> bool:
        # Asking for it by name before the broker knows it would leave it cached as missing.
        if topic not in self._watcher.list_topics(timeout=30).topics:
            return False
        try:
            self._watcher.list_topics(topic, timeout=30)
            self.written(topic)
        except KafkaException:
            return False
        return True

    def backlog(self, requests: int, partitions: int = 1, value: bytes = REQUEST) -> str:
        """A topic full of requests. Each run reads it under a new consumer group."""
        topic = f"{self.new_name()}.requests"
        self.create([topic], partitions)
        self.fill(topic, requests, partitions, value)
        return topic

    def fill(
        self,
        topic: str,
        requests: int,
        partitions: int = 1,
        value: bytes = REQUEST,
        headers: Mapping[str, str] = {},
        key: str | None = None,
    ) -> None:
        producer = Producer({**self.settings, "linger.ms": 20, "batch.size": 65536})
        for number in range(requests):
            new_key, own = new_key_and_id()
            producer.produce(topic, value, key or new_key, partition=number % partitions, headers={**own, **headers})
            if len(producer) * len(value) > 8_000_000 or len(producer) > 50_000:
                producer.flush()
        producer.flush()

    def written(self, topic: str) -> int:
        return sum(self._watcher.get_watermark_offsets(TopicPartition(topic, 0), timeout=30)[1:])

    @contextmanager
    def running(self, command: Sequence[str], **options: Any) -> Iterator[psutil.Process]:
        child = Child(command, **options)
        try:
            yield psutil.Process(child.process.pid)
        finally:
            _kill_with_workers(child)
            child.stop(0)

    def result_topic(self) -> tuple[str, str]:
        """A new name, and its result topic."""
        name = self.new_name()
        self.create([f"inferbus.{name}.results"])
        return name, f"inferbus.{name}.results"

    def meter(self, command: Command, requests: int, *, start: float = 0.1) -> Run:
        name, results = self.result_topic()
        with self.running(command(name, results)) as worker:
            run = measure(worker, partial(self.written, results), requests, start)
        self._admin.delete_topics([results])
        return run

    def forwarder(self, topic: str, url: str, *flags: str, program: Sequence[str] = INFERBUS) -> Command:
        """With every guarantee and metrics on."""
        common = f"--bootstrap={self.bootstrap}", f"--url={url}", "--protocol=v1", "--http-port=0", "--log-level=error"
        return lambda name, _: (*program, "forwarder", name, *common, f"--set=topics.requests={topic}", *flags)


@contextmanager
def open_rig() -> Iterator[Rig]:
    with (
        tempfile.TemporaryDirectory(prefix="inferbus-bench-") as folder,
        EmbeddedKafka(Path(folder, "kafka"), quick_start=False) as broker,
        Children(grace=5) as servers,
    ):
        rig = Rig(Path(folder), broker.bootstrap, servers)
        with rig.cleanup:
            yield rig
        broker.kill()


def run_parts(about: str, parts: Mapping[str, Callable[[Rig, int], None]]) -> None:
    """Runs the part of a benchmark that the command line names, or all of them."""
    parser = argparse.ArgumentParser(description=about)
    parser.add_argument("--only", choices=parts)
    parser.add_argument("--runs", type=int, default=3)
    given = parser.parse_args()
    with open_rig() as rig:
        for part in [given.only] if given.only else parts:
            parts[part](rig, given.runs)


def new_key_and_id() -> tuple[str, dict[str, str]]:
    """Every request has both, of 36 bytes each."""
    return str(uuid4()), {"inferbus-id": str(uuid4())}


def _kill_with_workers(child: Child) -> None:
    with suppress(ProcessLookupError):
        os.killpg(child.process.pid, signal.SIGKILL)  # its own session, so only its workers


def measure(worker: psutil.Process, count_done: Callable[[], int], requests: int, start: float = 0.1) -> Run:
    """From a share of the requests to nine tenths, which leaves out the start and the end."""
    marks: list[tuple[float, float, int]] = []
    resident = 0
    for share in (start, 0.9):
        give_up_at = time.monotonic() + 300
        while (done := count_done()) < share * requests:
            if worker.status() == psutil.STATUS_ZOMBIE or time.monotonic() > give_up_at:
                sys.exit(f"a worker ended or stalled after {done} requests")
            resident = max(resident, worker.memory_info().rss)
            time.sleep(0.05)
        cpu = sum(sum(process.cpu_times()[:2]) for process in (worker, *worker.children(recursive=True)))
        marks.append((time.monotonic(), cpu, done))
    seconds, cpu, served = (end - first for first, end in zip(*marks, strict=True))
    return Run(cpu / served * 1e6, served / seconds, resident / 1e6)


def tools_of(server: str) -> Path:
    """The `bin` folder of the tests' environment for a real model server."""
    script = f"from tests.support.environments import environment; print(environment({server!r}))"
    return Path(subprocess.check_output([sys.executable, "-c", script], text=True).strip())


def released(commit: str, extra: str | None = None) -> tuple[str, ...]:
    """The `inferbus` command of a release. It is isolated, or it would import this checkout."""
    script = f"from tests.support.environments import released; print(released({commit!r}, {extra!r})[0])"
    return subprocess.check_output([sys.executable, "-c", script], text=True).strip(), "-I", "-m", "inferbus"


def wait_until(condition: Callable[[], object], check: Callable[[], None] = lambda: None) -> None:
    give_up_at = time.monotonic() + 180
    while not condition():
        check()
        if time.monotonic() > give_up_at:
            sys.exit("the benchmark gave up waiting")
        time.sleep(0.05)


def median_and_spread(values: Iterable[float], digits: int = 0) -> str:
    ordered = sorted(values)
    return f"{statistics.median(ordered):,.{digits}f} ({ordered[0]:,.{digits}f}–{ordered[-1]:,.{digits}f})"


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """As Markdown, ready for the docs."""
    for row in (headings, ["---"] * len(headings), *rows):
        print("|", " | ".join(map(str, row)), "|")
    print(flush=True)
