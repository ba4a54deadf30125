"""A Kafka Connect worker from its Maven artifacts, and PostgreSQL."""

import os
import pwd
import shutil
import signal
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import javaproperties
import psycopg

from inferbus.local.conda import install_package
from inferbus.local.folders import cache_dir
from inferbus.local.jars import fetch_jars
from inferbus.local.java import find_java
from inferbus.runtime.processes import free_port
from tests.support.environments import PACKAGES, program
from tests.support.service import Service
from tests.support.waiting import wait_for

SHIPPED = Path(__file__).parents[2] / "deploy/connect"
CONNECT = [f"org.apache.kafka:connect-{part}:4.3.1" for part in ("runtime", "json", "file")]
JACKSON = (
    "module:jackson-module-blackbird",
    "module:jackson-module-jakarta-xmlbind-annotations",
    "datatype:jackson-datatype-jdk8",
)
JDBC = [
    "io.debezium:debezium-connector-jdbc:3.3.1.Final",
    *(f"com.fasterxml.jackson.{each}:2.19.0" for each in JACKSON),
]


POSTGRES_SOURCE = ["io.debezium:debezium-connector-postgres:3.7.1.Final"]


@contextmanager
def connect_worker(folder, bootstrap, sinks, env, plugin=("jdbc-sink", JDBC)):
    """Runs the shipped configs, each with the given changes. A `#` and anything may follow a config's name."""
    jars = fetch_jars("connect", [*CONNECT, "org.slf4j:slf4j-simple:1.7.36"])
    shutil.copytree(fetch_jars(*plugin), folder / "plugins" / plugin[0])
    own = {
        "bootstrap.servers": bootstrap,
        "listeners": f"http://127.0.0.1:{free_port()}",
        "plugin.discovery": "service_load",
    }
    files = {"worker": own} | sinks
    for name, changes in files.items():
        shipped = javaproperties.loads((SHIPPED / f"{name.partition('#')[0]}.properties").read_text())
        (folder / name).write_text(javaproperties.dumps(shipped | changes))
    java = find_java(), "-Xmx512m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-cp", f"{jars}/*"
    command = [*java, "org.apache.kafka.connect.cli.ConnectStandalone", *files]
    worker = Service(command, folder / "connect.log", cwd=folder, env=os.environ | env)
    try:
        yield worker
    finally:
        worker.kill()


@contextmanager
def postgres():
    """Gives a connection to a new server. PostgreSQL will not run as root."""
    user = {"user": "nobody"} if os.geteuid() == 0 else {}
    debians = sorted(Path("/usr/lib/postgresql").glob("*/bin/postgres"))
    server, port = debians[-1] if debians else program("postgres"), free_port()
    with tempfile.TemporaryDirectory() as folder:
        if user and server.is_relative_to(cache_dir()):  # which is in root's home
            install_package(PACKAGES["postgres"], Path(folder, "program"))
            server = Path(folder, "program/bin/postgres")
        if user:
            os.chown(folder, pwd.getpwnam("nobody").pw_uid, -1)
        setup = server.with_name("initdb"), "-D", "data", "-U", "sink", "-A", "trust", "-E", "UTF8", "--no-sync"
        subprocess.run(setup, cwd=folder, check=True, capture_output=True, **user)
        command = [server, "-D", "data", "-h", "127.0.0.1", "-p", str(port), "-k", "", "-F", "--wal_level=logical"]
        running = Service(command, Path(folder, "log"), cwd=folder, **user)

        def connect():
            with suppress(psycopg.OperationalError):
                return psycopg.connect(host="127.0.0.1", port=port, user="sink", dbname="postgres", autocommit=True)

        try:
            with wait_for(connect, lambda: running.log) as connection:
                yield connection
        finally:
            running.stop(signal.SIGQUIT)
            running.kill()
