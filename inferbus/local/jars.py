"""Downloads Maven artifacts and all that they need at run time, once, into the user's cache."""

import hashlib
import tempfile
import zipfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import Progress

from inferbus.errors import InferbusError, missing_extra
from inferbus.local.folders import cache_dir, locked
from inferbus.local.mirror import find_mirror
from inferbus.payload import redact


def fetch_jars(name: str, coordinates: Sequence[str]) -> Path:
    """Returns a folder of jars. It appears whole or not at all, so an interrupted download does no harm."""
    digest = hashlib.sha256(" ".join(coordinates).encode()).hexdigest()[:8]
    folder = cache_dir() / f"{name}-{digest}"
    if folder.exists():
        return folder
    try:
        with locked(cache_dir() / f"{name}.lock"), tempfile.TemporaryDirectory(dir=cache_dir()) as scratch:
            if not folder.exists():
                _download(name, coordinates, Path(scratch)).rename(folder)
    except OSError as error:
        raise InferbusError(f"cannot write to {cache_dir()} ({error.strerror}); set XDG_CACHE_HOME") from None
    return folder


def maven_in(scratch: Path) -> Any:
    try:
        from jgo.maven import MavenContext
    except ImportError:
        raise missing_extra("embedded Kafka", "local") from None
    mirror = find_mirror()
    return MavenContext(repo_cache=scratch / "maven", remote_repos={"central": mirror} if mirror else None, timeout=120)


def _download(name: str, coordinates: Sequence[str], scratch: Path) -> Path:
    maven, jars = maven_in(scratch), scratch / "jars"
    jars.mkdir()
    console = Console(stderr=True, highlight=False)
    console.print(f"Downloading {name} into {cache_dir()}. This happens once.", markup=False, soft_wrap=True)
    try:
        with Progress(console=console) as progress, ThreadPoolExecutor(8) as pool:
            task = progress.add_task("Finding its jars", total=None)
            asked, needed = maven.resolver.resolve([maven.create_dependency(item) for item in coordinates])
            artifacts = [item.artifact for item in asked + needed if item.scope not in ("test", "provided")]
            progress.update(task, description=f"Fetching {len(artifacts)} jars", total=len(artifacts))
            for jar in pool.map(lambda artifact: artifact.resolve(), artifacts):
                with zipfile.ZipFile(jar) as archive:
                    if archive.testzip():
                        raise ValueError(f"{jar.name} is damaged")
                jar.rename(jars / jar.name)
                progress.advance(task)
    except Exception as error:
        raise InferbusError(
            f"cannot download {name}: {redact.urls(str(error))}; check the network, "
            "or name a Maven mirror in ~/.m2/settings.xml or INFERBUS_MAVEN_MIRROR"
        ) from None
    return jars
