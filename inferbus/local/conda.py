"""Installs a program from conda-forge, which needs no root."""

import asyncio
import re
import shutil
from pathlib import Path

from inferbus.local.folders import cache_dir, locked


def cached_package(spec: str) -> Path:
    """The folder that holds a package, such as `openjdk 17.*`, and all that it needs. It is fetched once."""
    name = re.sub(r"[^\w.]+", "-", spec).strip("-.")
    folder = cache_dir() / name
    with locked(cache_dir() / f"{name}.lock"):
        if not (folder / "complete").exists():
            shutil.rmtree(folder, ignore_errors=True)
            install_package(spec, folder)
            (folder / "complete").touch()
    return folder


def install_package(spec: str, folder: Path) -> None:
    import rattler

    async def install() -> None:
        records = await rattler.solve(["conda-forge"], [spec], virtual_packages=rattler.VirtualPackage.detect())
        await rattler.install(records, folder, cache_dir=cache_dir() / "conda", show_progress=False)

    asyncio.run(install())
