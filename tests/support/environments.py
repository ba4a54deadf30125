"""What the tests fetch into the cache: an environment for each real server and release, and other programs."""

import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

from inferbus.local import java
from inferbus.local.conda import cached_package
from inferbus.local.folders import filled_once

SERVERS = Path(__file__).parent.parent / "servers"
UV = [sys.executable, "-m", "uv", "--quiet"]


# From conda-forge.
PACKAGES = {
    "docker-compose": "docker-compose ==5.5.1",
    "etcd": "etcd 3.*",
    "helm": "kubernetes-helm ==4.2.0",
    "javac": java.PACKAGE,
    "kcat": "kafkacat ==1.7.1",
    "kube-apiserver": "kubernetes-server ==1.34.3",
    "llama-server": "llama.cpp ==9222 cpu*",
    "postgres": "postgresql ==18.6",
    "python3.11": "python 3.11.*",
    "weed": "seaweedfs ==4.18",
}
# From the system's packages, since conda-forge has neither promtool nor Chromium.
SYSTEM_PROGRAMS = {"prometheus": "prometheus", "promtool": "prometheus", "chromium": "chromium"}


def cached(name, fill, *inputs):
    """A folder that `fill` fills once, and again if one of the input files changes."""
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in inputs)).hexdigest()[:8]
    return filled_once(f"test-servers/{name}-{digest}", fill)


def environment(name, python=None):
    """The `bin` folder of an environment with `tests/servers/NAME.txt` installed. The servers' pins conflict."""
    pins = SERVERS / f"{name}.txt"

    def install(folder):
        base = python or (sys.executable if sys.version_info[:2] == (3, 11) else from_conda("python3.11"))  # as pinned
        subprocess.run([*UV, "venv", f"--python={base}", folder], check=True)
        subprocess.run([*UV, "pip", "install", "--no-deps", f"--python={folder}", "-r", pins], check=True)

    return cached(name, install, pins) / "bin"


def released(commit, extra=None):
    """The command `inferbus` as it was at that commit, which must be in this clone's history."""

    def install(folder):
        subprocess.run([*UV, "venv", f"--python={sys.executable}", folder], check=True)
        archive = subprocess.check_output(["git", "archive", "--prefix=source/", commit], cwd=SERVERS.parents[1])
        subprocess.run(["tar", "x"], input=archive, cwd=folder, check=True)
        arguments = "pip", "install", f"--python={folder}", "-c", "constraints.txt", f".[{extra}]" if extra else "."
        subprocess.run([*UV, *arguments], cwd=folder / "source", check=True)

    return [cached("-".join(filter(None, ("release", commit, extra))), install) / "bin" / "python", "-m", "inferbus"]


def program(name):
    """A program that is not Python's: the one on PATH, or conda-forge's."""
    if found := shutil.which(name):
        return Path(found).resolve()
    assert name in PACKAGES, f"this test needs `{name}`; install the package {SYSTEM_PROGRAMS[name]}"
    return from_conda(name)


def from_conda(name):
    return cached_package(PACKAGES[name]) / "bin" / name


def put_java_on_path():
    """For TorchServe, which cannot fetch one."""
    home = Path(java.find_java()).resolve().parents[1]
    os.environ["PATH"] += f"{os.pathsep}{home}/bin"
    os.environ["JAVA_HOME"] = str(home)
