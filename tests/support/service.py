"""An inferbus command as a process, watched through its log and its HTTP endpoints."""

import os
import re
import signal
import subprocess
import sys
import urllib.error
import urllib.request
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import psutil
from prometheus_client.parser import text_string_to_metric_families

from inferbus.runtime.processes import Child
from tests.support.forks import Fork
from tests.support.waiting import wait_for

INFERBUS = [sys.executable, "-m", "inferbus"]


class Running:
    """Makes a context manager of `start` and `kill`."""

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.kill()
            raise
        return self

    def __exit__(self, *_):
        self.kill()


class Service:
    def __init__(self, command, log_path, **options):
        self._log_path = log_path
        with log_path.open("w") as log:
            self._child = Child(command, stdout=log, stderr=subprocess.STDOUT, **options)
        self.process = self._child.process

    @property
    def log(self):
        return self._log_path.read_text(errors="replace")

    def wait_for_log(self, pattern, timeout=90):
        def found():
            alive = self.process.poll() is None
            match = re.search(pattern, self.log)
            assert match or alive, f"it ended with status {self.process.returncode}:\n{self.log}"
            return match

        return wait_for(found, lambda: f"{pattern!r} in:\n{self.log}", timeout)

    @cached_property
    def url(self):
        return self.wait_for_log(r"health are at (http://[\d.:]+)")[1]

    def get(self, path):
        try:
            with urllib.request.urlopen(self.url + path, timeout=30) as response:
                return response.status, response.read().decode()
        except urllib.error.HTTPError as error:
            return error.code, error.read().decode()

    def wait_ready(self):
        wait_for(lambda: self.get("/readyz")[0] == 200, lambda: f"readiness:\n{self.log}")
        return self

    def metric(self, name, **labels):
        families = text_string_to_metric_families(self.get("/metrics")[1])
        samples = [sample for family in families for sample in family.samples if sample.name == name]
        return sum(sample.value for sample in samples if labels.items() <= sample.labels.items())

    def wait_metric(self, name, at_least, **labels):
        wait_for(lambda: self.metric(name, **labels) >= at_least, lambda: f"{name} >= {at_least}:\n{self.log}")

    @property
    def peak_mb(self):
        """Linux keeps the high-water mark. Elsewhere this is only the present size."""
        assert not isinstance(self.process, Fork), "a fork has another size, so set `bus.forks = False`"
        status = Path(f"/proc/{self.process.pid}/status")
        if status.exists():
            return int(re.search(r"VmHWM:\s+(\d+)", status.read_text())[1]) / 1000
        return psutil.Process(self.process.pid).memory_info().rss / 1e6

    def stop(self, signal_number=signal.SIGTERM):
        self.process.send_signal(signal_number)
        return self.process.wait(60)

    def kill(self):
        if self.process.poll() is None:
            os.killpg(self.process.pid, signal.SIGKILL)  # its own session, so only what it started
        self._child.stop(0)


class ForkedService(Service):
    def __init__(self, arguments, log_path, **options):
        self._log_path = log_path
        self.process = Fork(arguments, stdout=log_path, stderr=log_path, **options)

    def kill(self):
        if self.process.poll() is None:
            with suppress(ProcessLookupError):  # it has just ended
                os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
