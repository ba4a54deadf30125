"""Finds a Java that can run Kafka, or fetches one."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from inferbus.errors import InferbusError
from inferbus.local.conda import cached_package
from inferbus.local.folders import cache_dir

OLDEST = 17
PACKAGE = "openjdk 17.*"


def find_java() -> str:
    home = os.environ.get("JAVA_HOME")
    for java in (home and str(Path(home, "bin", "java")), shutil.which("java")):
        if java and _major_version(java) >= OLDEST:
            return java
    return _fetch()


def _major_version(java: str) -> int:
    try:
        output = subprocess.run([java, "-version"], capture_output=True, text=True, timeout=30).stderr
    except (OSError, subprocess.TimeoutExpired):
        return 0
    match = re.search(r'version "(\d+)', output)
    return int(match[1]) if match else 0


def _fetch() -> str:
    if not any(cache_dir().glob("openjdk-*/complete")):
        print(f"There is no Java {OLDEST} or newer here, so one is being fetched.", file=sys.stderr)
    try:
        return str(cached_package(PACKAGE) / "bin" / "java")
    except Exception as error:
        raise InferbusError(
            f"Kafka needs Java {OLDEST} or newer, and fetching one failed ({type(error).__name__}); install one, "
            "for example with `apt install openjdk-17-jre-headless` or `brew install openjdk@21`, or set JAVA_HOME"
        ) from None
