"""The real Triton, on a CPU, from NVIDIA's wheel."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

import psutil

from tests.support.environments import SERVERS, environment, from_conda
from tests.support.servers import Server, answers


def config(kind="FP64", takes=3, gives=1, max_batch_size=64, more=""):
    return f"""backend: "python" max_batch_size: {max_batch_size} instance_group {{ kind: KIND_CPU }} {more}
        input {{ name: "x" data_type: TYPE_{kind} dims: {takes} }}
        output {{ name: "y" data_type: TYPE_{kind} dims: {gives} }}"""


def queue(policy):
    return config(max_batch_size=2, more=f"dynamic_batching {{ default_queue_policy {{ {policy} }} }}")


MODELS = {
    "sum": config(),
    "small": config(max_batch_size=4),
    "shares": config(takes=-1, gives=-1, max_batch_size=0),
    "sequence": config(more="sequence_batching {}"),
    "queue": queue("max_queue_size: 2"),
    "impatient": queue("default_timeout_microseconds: 30000"),
    "reverse": config("STRING", 1),
    "brain": config("BF16", 2, 2),
    "half": config("FP16", 2, 2),
}


class Triton(Server):
    def __init__(self, folder):
        super().__init__(folder)
        for name, text in MODELS.items():
            (folder / "models" / name / "1").mkdir(parents=True)
            (folder / "models" / name / "config.pbtxt").write_text(text)
            shutil.copy(SERVERS / "triton_model.py", folder / "models" / name / "1/model.py")
        python = from_conda("python3.11")  # which, unlike some, has the shared library
        packages = environment("triton", python).parent / "lib/python3.11/site-packages"
        home = packages / "pytriton/tritonserver"
        shutil.copytree(home / "backends", folder / "backends")
        stub = shutil.copy(home / "python_backend_stubs/3.11/triton_python_backend_stub", folder / "backends/python")
        self._program = home / "bin/tritonserver"
        for path in (self._program, stub):
            Path(path).chmod(0o755)
        self.env = {
            "PATH": f"{packages.parents[2]}/bin:{os.environ['PATH']}",
            "LD_LIBRARY_PATH": f"{python.parents[1]}/lib:{packages}/nvidia_pytriton.libs",
        }

    def command(self):
        places = f"--model-repository={self.folder}/models", f"--backend-directory={self.folder}/backends"
        http = "--http-address=127.0.0.1", f"--http-port={self.http_port}"
        grpc = "--grpc-address=127.0.0.1", f"--grpc-port={self.grpc_port}"
        small = "--backend-config=python,shm-default-byte-size=1048576", "--allow-metrics=false"
        return self._program, *places, *http, *grpc, *small, "--disable-auto-complete-config"

    def is_ready(self):
        return answers(f"{self.http}/v2/health/ready")

    def kill(self):
        """Triton's shared memory would outlive it."""
        names = self.service and {each.path for each in self._maps() if each.path.startswith("/dev/shm/triton")}
        super().kill()
        for name in names or ():
            Path(name).unlink(missing_ok=True)

    def _maps(self):
        with suppress(psutil.Error):
            return psutil.Process(self.service.process.pid).memory_maps()
        return []
