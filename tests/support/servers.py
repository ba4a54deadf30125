"""Real model servers, each in an environment of its own and bound to loopback."""

import json
import os
import shutil
import signal
import subprocess
import sys
import urllib.error
import urllib.request
from contextlib import suppress

import psutil

from inferbus.runtime.processes import free_port
from tests.support.environments import SERVERS, cached, environment
from tests.support.service import Running, Service
from tests.support.waiting import wait_for


def answers(url):
    try:
        with urllib.request.urlopen(url, timeout=10):
            return True
    except OSError:
        return False


class Server(Running):
    """Keeps its ports across restarts."""

    def __init__(self, folder):
        self.folder = folder
        self.http_port, self.grpc_port, self.other_port = free_port(), free_port(), free_port()
        self.http, self.grpc = f"http://127.0.0.1:{self.http_port}", f"grpc://127.0.0.1:{self.grpc_port}"
        self.env = {}
        self.service = None

    def start(self):
        command = [str(part) for part in self.command()]
        env = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "TMPDIR": str(self.folder)} | self.env
        self.service = Service(command, self.folder / "server.log", env=env, cwd=self.folder)

        def ready():
            assert self.service.process.poll() is None, self.service.log
            return self.is_ready()

        wait_for(ready, lambda: self.service.log, timeout=150)

    def kill(self):
        if self.service:
            with suppress(ProcessLookupError):
                os.killpg(self.service.process.pid, signal.SIGKILL)  # its own session, so only its workers
            self.service.kill()
            self.service = None

    def listening_on(self):
        process = psutil.Process(self.service.process.pid)
        connections = [c for member in (process, *process.children(recursive=True)) for c in member.net_connections()]
        return {c.laddr.ip.removeprefix("::ffff:") for c in connections if c.status == psutil.CONN_LISTEN}


class MlServer(Server):
    def __init__(self, folder, **settings):
        super().__init__(folder)
        shutil.copytree(SERVERS / "mlserver_models", folder, dirs_exist_ok=True)
        ports = {"http_port": self.http_port, "grpc_port": self.grpc_port, "metrics_port": self.other_port}
        (folder / "settings.json").write_text(
            json.dumps(
                {"host": "127.0.0.1", "parallel_workers": 0, "grpc_max_message_length": 2**26} | ports | settings
            )
        )
        self.env = {"PYTHONPATH": str(folder)}

    def command(self):
        return environment("mlserver") / "mlserver", "start", "."

    def is_ready(self):
        return all(answers(f"{self.http}/v2/models/{name}/ready") for name in ("sum", "echo", "iris"))


class KServe(Server):
    def command(self):
        ports = f"--http_port={self.http_port}", f"--grpc_port={self.grpc_port}"
        return environment("kserve") / "python", SERVERS / "run_kserve.py", *ports

    def is_ready(self):
        return answers(f"{self.http}/v1/models/sum")


class Seldon(Server):
    flags = ("--threads=4", "--log-level=WARNING")

    def command(self):
        ports = f"--http-port={self.http_port}", f"--grpc-port={self.grpc_port}", f"--metrics-port={self.other_port}"
        return environment("seldon") / "python", SERVERS / "run_seldon.py", "run_seldon.Sum", *ports, *self.flags

    def is_ready(self):
        return answers(f"{self.http}/health/ping")


class TorchServe(Server):
    def __init__(self, folder, *, models=("--models", "sum.mar"), flags=("--disable-token-auth",), **properties):
        super().__init__(folder)
        self.management = f"http://127.0.0.1:{self.other_port}"
        self._bin, self._models, self._flags = environment("torchserve"), models, flags
        properties |= {
            "inference_address": self.http,
            "management_address": self.management,
            "metrics_address": f"http://127.0.0.1:{free_port()}",
            "grpc_inference_address": "127.0.0.1",
            "grpc_management_address": "127.0.0.1",
            "grpc_inference_port": self.grpc_port,
            "grpc_management_port": free_port(),
            "default_workers_per_model": 1,
            "disable_system_metrics": "true",
            "vmargs": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
        }
        (folder / "ts.properties").write_text("".join(f"{name}={value}\n" for name, value in properties.items()))
        self.archive(folder / "store", "sum")
        self.env = {"PYTHONPATH": str(SERVERS / "torchserve_model/placeholder")}

    def archive(self, store, name, *flags):
        store.mkdir(exist_ok=True)
        handler = SERVERS / "torchserve_model/handler.py"
        arguments = "--model-name", name, "--version", "1.0", "--handler", handler, "--export-path", store, *flags
        subprocess.run([self._bin / "torch-model-archiver", *arguments], check=True)

    def command(self):
        (self.folder / ".model_server.pid").unlink(missing_ok=True)
        start = "--start", "--foreground", "--ncs", "--ts-config", "ts.properties", "--model-store", "store"
        return self._bin / "torchserve", *start, *self._models, *self._flags

    def is_ready(self):
        return "Model server started" in self.service.log


def saved_models():
    """The base path of versions 1 to 3 of `sum`."""
    script = SERVERS / "tfserving/export.py"
    return cached("saved-models", lambda to: subprocess.run([sys.executable, "-P", script, to], check=True), script)


class TfServing(Server):
    """The stand-in, or the real `tensorflow_model_server` if INFERBUS_TEST_TFSERVING holds its path."""

    def __init__(self, folder, config="model_config_list {}", flags=()):
        super().__init__(folder)
        (folder / "models.config").write_text(config)
        self.address, self._flags = f"127.0.0.1:{self.grpc_port}", flags
        self.env = {"PYTHONPATH": str(SERVERS.parent.parent)}

    def command(self):
        real = os.environ.get("INFERBUS_TEST_TFSERVING")
        program = [real] if real else [sys.executable, "-m", "tests.servers.tfserving"]
        ports = f"--port={self.grpc_port}", f"--rest_api_port={self.http_port}"
        return *program, *ports, "--model_config_file=models.config", "--max_num_load_retries=0", *self._flags

    def is_ready(self):
        try:
            urllib.request.urlopen(f"{self.http}/v1/models/absent/metadata", timeout=10)
        except OSError as error:
            return isinstance(error, urllib.error.HTTPError)


def labelled_tf_serving(folder):
    config = f"""model_config_list {{ config {{
        name: "sum" base_path: "{saved_models()}" model_platform: "tensorflow"
        model_version_policy {{ specific {{ versions: 1 versions: 2 }} }}
        version_labels {{ key: "stable" value: 1 }} version_labels {{ key: "canary" value: 2 }}
    }} }}"""
    return TfServing(folder, config, ["--allow_version_labels_for_unavailable_models"])
