"""Installs a program from conda-forge, which needs no root."""

import asyncio
import re
from functools import partial
from pathlib import Path

from inferbus.local.folders import cache_dir, filled_once


def cached_package(spec: str) -> Path:
    """Returns the folder that holds a package, such as `openjdk 17.*`, and all that it needs. It is fetched once."""
    return filled_once(re.sub(r"[^\w.]+", "-", spec).strip("-."), partial(install_package, spec))


def install_package(spec: str, folder: Path) -> None:
    import rattler

    async def install() -> None:
        records = await rattler.solve(["conda-forge"], [spec], virtual_packages=rattler.VirtualPackage.detect())
        await rattler.install(records, folder, cache_dir=cache_dir() / "conda", show_progress=False)

    asyncio.run(install())
