"""Apache Kafka as a child process: one KRaft node on loopback, run from its makers' jars."""

import base64
import json
import os
import subprocess
import time
import uuid
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

from inferbus.errors import InferbusError
from inferbus.local.folders import locked
from inferbus.local.jars import fetch_jars
from inferbus.local.java import find_java
from inferbus.runtime.processes import Child, free_port

KAFKA_VERSION = "4.4.0"
DATA_FORMAT = 1
DEFAULT_PORT = 9092
START_TIMEOUT = 120

_ARTIFACTS = (f"org.apache.kafka:kafka_2.13:{KAFKA_VERSION}", "org.slf4j:slf4j-simple:1.7.36")
_QUICK_START = ("-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC")
_ONE_NODE = {
    "process.roles": "broker,controller",
    "node.id": "1",
    "controller.listener.names": "CONTROLLER",
    "log.dirs": "topics",
    "offsets.topic.replication.factor": "1",
    "offsets.topic.num.partitions": "1",
    "transaction.state.log.replication.factor": "1",
    "transaction.state.log.min.isr": "1",
    "transaction.state.log.num.partitions": "1",
    "group.initial.rebalance.delay.ms": "0",
    "group.min.session.timeout.ms": "1000",
    "log.cleaner.dedupe.buffer.size": "4194304",
    "num.partitions": "4",
}


class EmbeddedKafka:
    """A context manager. Port 0 picks a free port, which a restart then keeps."""

    def __init__(
        self, data_dir: Path, port: int = 0, *, properties: Mapping[str, str] = {}, quick_start: bool = True
    ) -> None:
        self.data_dir = data_dir.absolute()
        self.port = port
        self._properties = properties
        self._java_options = ("-Xmx1g", *(_QUICK_START if quick_start else ()))
        self._log = self.data_dir / "kafka.log"
        self._stack = ExitStack()
        self._child: Child | None = None

    @property
    def bootstrap(self) -> str:
        return f"127.0.0.1:{self.port}"

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def start(self) -> None:
        with ExitStack() as stack:
            self._claim_port()
            self._claim_folder(stack)
            java = [find_java(), *self._java_options, "-cp", f"{fetch_jars(f'kafka-{KAFKA_VERSION}', _ARTIFACTS)}/*"]
            java += ["-Djava.net.preferIPv4Stack=true", "-Dorg.slf4j.simpleLogger.showDateTime=true"]
            self._write_properties()
            with self._log.open("w") as log:
                options: dict[str, Any] = {"cwd": self.data_dir, "stdout": log, "stderr": subprocess.STDOUT}
                if not (self.data_dir / "topics" / "meta.properties").exists():
                    tool = ["kafka.tools.StorageTool", "format", f"--cluster-id={self._cluster_id()}", "-c"]
                    formatting = Child([*java, *tool, "server.properties"], **options)
                    stack.callback(formatting.stop, 0)
                    if formatting.process.wait():
                        raise self._failure("could not format its folder")
                    formatting.stop(0)
                self._child = Child([*java, "kafka.Kafka", "server.properties"], **options)
            stack.callback(self._child.stop, 20)
            self._wait_until_ready()
            self._stack = stack.pop_all()

    def stop(self) -> None:
        self._stack.close()

    def kill(self) -> None:
        """Ends it with no clean shutdown. Records that it acknowledged are kept."""
        if self._child:
            self._child.stop(0)
        self.stop()

    def check(self) -> None:
        if not self._child or self._child.process.poll() is not None:
            raise self._failure("stopped")

    def wait(self) -> None:
        """Ends only by raising."""
        if self._child:
            self._child.process.wait()
        self.check()

    def _claim_port(self) -> None:
        try:
            self.port = free_port(self.port)
        except OSError as error:
            raise InferbusError(
                f"Kafka cannot listen on port {self.port} ({os.strerror(error.errno or 0)}). "
                f"If a broker is there already, use it with --bootstrap {self.bootstrap}; "
                "otherwise choose another with `inferbus kafka --port`"
            ) from None

    def _claim_folder(self, stack: ExitStack) -> None:
        try:
            stack.enter_context(locked(self.data_dir / "lock", wait=False))
        except TimeoutError:
            raise InferbusError(
                f"another Kafka is using {self.data_dir}; stop it, or choose another --data-dir"
            ) from None
        except OSError as error:
            raise InferbusError(f"cannot use {self.data_dir} ({error.strerror}); choose another --data-dir") from None
        marker = self.data_dir / "inferbus.json"
        if not marker.exists():
            marker.write_text(json.dumps({"format": DATA_FORMAT}))
        elif json.loads(marker.read_text())["format"] > DATA_FORMAT:
            raise InferbusError(
                f"{self.data_dir} was written by a newer inferbus; upgrade, or choose another --data-dir"
            )

    def _cluster_id(self) -> str:
        return base64.urlsafe_b64encode(uuid.uuid4().bytes).rstrip(b"=").decode()

    def _write_properties(self) -> None:
        # A static quorum: a dynamic one would store the controller's port, which changes at each start.
        controller = f"127.0.0.1:{free_port()}"
        properties = {
            **_ONE_NODE,
            "controller.quorum.voters": f"1@{controller}",
            "listeners": f"PLAINTEXT://{self.bootstrap},CONTROLLER://{controller}",
            **self._properties,
        }
        (self.data_dir / "server.properties").write_text("".join(f"{k}={v}\n" for k, v in properties.items()))

    def _wait_until_ready(self) -> None:
        give_up_at = time.monotonic() + START_TIMEOUT
        while b"Kafka Server started" not in self._log.read_bytes():
            self.check()
            if time.monotonic() > give_up_at:
                raise self._failure(f"did not start within {START_TIMEOUT}s")
            time.sleep(0.05)

    def _failure(self, what: str) -> InferbusError:
        lines = self._log.read_text(errors="replace").splitlines()
        errors = [line.strip() for line in lines if "Exception" in line and not line.startswith("\t")]
        return InferbusError(f"Kafka {what}{f' ({errors[-1]})' if errors else ''}; its log is {self._log}")
