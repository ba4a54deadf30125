"""A schema registry to try things with: Apicurio, on loopback, which keeps its schemas in memory."""

import tarfile
import time
import urllib.request
from pathlib import Path
from typing import Self

from inferbus.errors import InferbusError
from inferbus.local.folders import filled_once
from inferbus.local.jars import maven_in
from inferbus.local.java import find_java
from inferbus.runtime.processes import Child, free_port

VERSION = "2.3.1.Final"
START_TIMEOUT = 180.0


class EmbeddedRegistry:
    """A context manager. `url` is that of its Confluent-compatible API."""

    def __init__(self, log_dir: Path, bootstrap: str) -> None:
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}/apis/ccompat/v6"
        self._log = log_dir / "registry.log"
        self._bootstrap = bootstrap

    def __enter__(self) -> Self:
        (jar,) = filled_once(f"apicurio-{VERSION}", _download).glob("*-runner.jar")
        place = "-Dquarkus.http.host=127.0.0.1", f"-Dquarkus.http.port={self.port}"
        kafka = f"-Dregistry.events.kafka.config.bootstrap.servers={self._bootstrap}"  # or it would look for its own
        command = (
            find_java(),
            "-Xmx512m",
            "-XX:TieredStopAtLevel=1",
            "-XX:+UseSerialGC",
            *place,
            kafka,
            "-jar",
            str(jar),
        )
        with self._log.open("w") as log:
            self._child = Child(command, stdout=log, stderr=log, cwd=self._log.parent)
        give_up_at = time.monotonic() + START_TIMEOUT
        while not self._answers():
            if self._child.process.poll() is not None or time.monotonic() > give_up_at:
                self._child.stop(0)
                raise InferbusError(f"the schema registry did not start: {self._log.read_text()[-500:]}")
            time.sleep(0.2)
        return self

    def __exit__(self, *_: object) -> None:
        self._child.stop(0)

    def _answers(self) -> bool:
        try:
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"{self.url}/subjects", timeout=10):
                return True
        except OSError:
            return False


def _download(folder: Path) -> None:
    component = maven_in(folder).project("io.apicurio", "apicurio-registry-app").at_version(VERSION)
    archive = component.artifact(classifier="all", packaging="tar.gz").resolve()
    with tarfile.open(archive) as files:
        files.extraction_filter = getattr(tarfile, "data_filter", None)  # since Python 3.11.4
        files.extractall(folder)
    archive.unlink()
