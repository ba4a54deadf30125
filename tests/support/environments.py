"""A cached virtual environment for each real server, since their pins conflict, and for each release."""

import hashlib
import shutil
import subprocess
import sys
from pathlib import Path

from inferbus.local.folders import cache_dir, locked

SERVERS = Path(__file__).parent.parent / "servers"
UV = [sys.executable, "-m", "uv", "--quiet"]


def environment(name):
    """The `bin` folder of an environment with `tests/servers/NAME.txt` installed."""
    pins = SERVERS / f"{name}.txt"
    folder = cache_dir() / "test-servers" / f"{name}-{hashlib.sha256(pins.read_bytes()).hexdigest()[:8]}"
    with locked(folder.with_suffix(".lock")):
        if not (folder / "complete").exists():
            # The servers' pins were resolved for 3.11. uv fetches that Python if it is missing.
            subprocess.run([*UV, "venv", "--clear", "--python=3.11", folder], check=True)
            subprocess.run([*UV, "pip", "install", "--no-deps", f"--python={folder}", "-r", pins], check=True)
            (folder / "complete").touch()
    return folder / "bin"


def released(commit):
    """The command `inferbus` as it was at that commit, which must be in this clone's history."""
    folder = cache_dir() / "releases" / commit
    with locked(folder.with_suffix(".lock")):
        if not (folder / "complete").exists():
            subprocess.run([*UV, "venv", "--clear", f"--python={sys.executable}", folder], check=True)
            archive = subprocess.check_output(["git", "archive", "--prefix=source/", commit], cwd=SERVERS.parents[1])
            subprocess.run(["tar", "x"], input=archive, cwd=folder, check=True)
            install = "pip", "install", f"--python={folder}", "-c", "constraints.txt", "."
            subprocess.run([*UV, *install], cwd=folder / "source", check=True)
            (folder / "complete").touch()
    return [folder / "bin" / "python", "-m", "inferbus"]


# From conda-forge.
PACKAGES = {
    "weed": "seaweedfs=4.18",
    "helm": "kubernetes-helm=4.2.0",
    "postgres": "postgresql=18.6",
    "docker-compose": "docker-compose=5.5.1",
}


def program(name):
    """A program that is not Python's: the one on PATH, or conda-forge's."""
    if found := shutil.which(name):
        return Path(found).resolve()
    assert name in PACKAGES and shutil.which("micromamba"), f"this test needs `{name}`; see tests/servers/README.md"
    folder = cache_dir() / "test-servers" / PACKAGES[name].replace("=", "-")
    with locked(folder.parent / "micromamba.lock"):
        if not (folder / "complete").exists():
            shutil.rmtree(folder, ignore_errors=True)
            subprocess.run(
                ["micromamba", "create", "-qy", "-p", folder, "-c", "conda-forge", PACKAGES[name]], check=True
            )
            (folder / "complete").touch()
    return folder / "bin" / name
