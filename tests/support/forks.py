"""Runs inferbus commands in forks of `fork_server`, since imports would take most of a command's time."""

import atexit
import json
import os
import select
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path

from inferbus.runtime.processes import Child

SERVER_ENV = dict(os.environ)
# No preloaded module reads these as it is imported. TensorFlow and scikit-learn set the last five in pytest's process.
MAY_DIFFER = ("INFERBUS_", "PYTEST_", "PATH", "JAVA_HOME", "AWS_EC2_METADATA_DISABLED")
MAY_DIFFER += ("TF_", "TF2_", "TPU_", "ENABLE_RUNTIME_", "KMP_")


def can_fork(env):
    """Says whether a fork would obey this environment. Python and libraries read some variables only as they start."""
    return all(name.startswith(MAY_DIFFER) for name, _ in env.items() ^ SERVER_ENV.items())


@cache
def server_address():
    folder = tempfile.TemporaryDirectory()
    atexit.register(folder.cleanup)
    address, script = f"{folder.name}/socket", Path(__file__).with_name("fork_server.py")
    with socket.create_server(address, family=socket.AF_UNIX) as listener, Path(folder.name, "log").open("w") as log:
        # As a module, or the other files of this folder would hide libraries of the same name.
        command = sys.executable, "-m", f"{__package__}.{script.stem}", str(listener.fileno())
        options = {"env": SERVER_ENV, "cwd": script.parents[2], "stdout": log, "stderr": log}
        atexit.register(Child(command, pass_fds=[listener.fileno()], **options).stop, 0)
    return address


class Fork:
    """A running command, in a session of its own. It has those methods of `subprocess.Popen` that tests use."""

    def __init__(self, arguments, *, env, cwd, stdout, stderr):
        self.args, self.returncode = [*map(str, arguments)], None
        stdout.write_text(""), stderr.write_text("")
        order = {"arguments": self.args, "env": env, "cwd": cwd, "stdout": stdout, "stderr": stderr}
        with socket.socket(socket.AF_UNIX) as connection:
            self._answers = connection.makefile("rb", buffering=0)
            try:
                connection.connect(server_address())
                connection.sendall(json.dumps(order, default=str).encode() + b"\n")
                self.pid = int(self._answers.readline())
            except (ConnectionError, ValueError):
                raise AssertionError(Path(server_address()).with_name("log").read_text()) from None

    def poll(self):
        with suppress(subprocess.TimeoutExpired):
            return self.wait(0)

    def wait(self, timeout=None):
        if self.returncode is None:
            (poller := select.poll()).register(self._answers, select.POLLIN)
            if not poller.poll(timeout and timeout * 1000):
                raise subprocess.TimeoutExpired(self.args, timeout)
            with self._answers:
                self.returncode = int(self._answers.readline())
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def run_forked(arguments, *, env, cwd, timeout):
    """Does what `subprocess.run` does with `capture_output` and `text`."""
    with tempfile.TemporaryDirectory() as folder:
        stdout, stderr = Path(folder, "stdout"), Path(folder, "stderr")
        fork = Fork(arguments, env=env, cwd=cwd, stdout=stdout, stderr=stderr)
        try:
            return subprocess.CompletedProcess(fork.args, fork.wait(timeout), stdout.read_text(), stderr.read_text())
        finally:
            fork.kill()
            fork.wait()
