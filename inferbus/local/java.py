"""Finds a Java that can run Kafka, or fetches one."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from inferbus.errors import InferbusError
from inferbus.local.folders import cache_dir

OLDEST = 17


def find_java() -> str:
    return installed_java() or _fetch()


def installed_java() -> str | None:
    home = os.environ.get("JAVA_HOME")
    for java in (home and str(Path(home, "bin", "java")), shutil.which("java")):
        if java and _major_version(java) >= OLDEST:
            return java
    return None


def _major_version(java: str) -> int:
    try:
        output = subprocess.run([java, "-version"], capture_output=True, text=True, timeout=30).stderr
    except (OSError, subprocess.TimeoutExpired):
        return 0
    match = re.search(r'version "(\d+)', output)
    return int(match[1]) if match else 0


def _fetch() -> str:
    folder = cache_dir() / "java"
    if not folder.exists():
        print(f"There is no Java {OLDEST} or newer here, so one is being fetched.", file=sys.stderr)
    try:
        import cjdk

        return str(cjdk.java_home(vendor="temurin-jre", version="21", cache_dir=folder) / "bin" / "java")
    except Exception as error:
        raise InferbusError(
            f"Kafka needs Java {OLDEST} or newer, and fetching one failed ({type(error).__name__}); install one, "
            "for example with `apt install openjdk-17-jre-headless` or `brew install openjdk@21`, or set JAVA_HOME"
        ) from None
