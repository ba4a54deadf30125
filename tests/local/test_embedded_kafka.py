import functools
import http.server
import os
import shutil
import subprocess
import sys
import threading
import zipfile

import psutil
import pytest

from inferbus.errors import InferbusError
from inferbus.local import java
from inferbus.local.jars import fetch_jars
from tests.support.bus import Bus
from tests.support.waiting import wait_for


def gone(processes):
    def running(process):
        try:
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return not any(map(running, processes))


@pytest.mark.slow
def test_it_stays_on_loopback_keeps_its_data_and_leaves_no_process_behind(tmp_path):
    with Bus("", "m", tmp_path) as shell:
        first = shell.start("kafka", "--port=0", "--data-dir=data")
        bootstrap = first.wait_for_log(r"ready at ([\d.]+:(\d+))")
        children = psutil.Process(first.process.pid).children(recursive=True)
        listening = [c for child in children for c in child.net_connections() if c.status == psutil.CONN_LISTEN]
        assert {connection.laddr.ip for connection in listening} == {"127.0.0.1"}
        with Bus(bootstrap[1], "m", tmp_path) as bus:
            bus.send(b"kept")
        assert f"port {bootstrap[2]}" in shell.run("kafka", f"--port={bootstrap[2]}", status=1).stderr
        assert "another Kafka is using" in shell.run("kafka", "--port=0", "--data-dir=data", status=1).stderr
        first.kill()
        wait_for(lambda: gone(children), "Java to stop after its parent was killed")

        second = shell.start("kafka", "--port=0", "--data-dir=data")
        with Bus(second.wait_for_log(r"ready at ([\d.:]+)")[1], "m", tmp_path) as bus:
            assert bus.watch(bus.requests).wait(1)[0].value == b"kept"
        children = psutil.Process(second.process.pid).children(recursive=True)
        assert second.stop() == 0
        assert gone(children)


def test_jars_come_from_the_mirror_in_mavens_settings_and_only_once(tmp_path, monkeypatch):
    folder = tmp_path / "mirror/org/example/tiny/1"
    folder.mkdir(parents=True)
    coordinates = "<groupId>org.example</groupId><artifactId>tiny</artifactId><version>1</version>"
    (folder / "tiny-1.pom").write_text(f"<project>{coordinates}</project>")
    with zipfile.ZipFile(folder / "tiny-1.jar", "w") as jar:
        jar.writestr("a", "b")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "mirror")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        (tmp_path / ".m2").mkdir()
        (tmp_path / ".m2/settings.xml").write_text(
            '<settings xmlns="urn:any-namespace"><mirrors><mirror><id>ours</id>'
            f"<mirrorOf>*</mirrorOf><url>http://127.0.0.1:{server.server_port}/</url></mirror></mirrors><servers>"
            "<server><id>ours</id><username>me</username><password>hunter2</password></server></servers></settings>"
        )
        monkeypatch.setenv("HOME", str(tmp_path))
        monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
        monkeypatch.delenv("INFERBUS_MAVEN_MIRROR", raising=False)
        jars = fetch_jars("tiny", ["org.example:tiny:1"])
        with pytest.raises(InferbusError, match="cannot download absent") as error:
            fetch_jars("absent", ["org.example:absent:1"])
        server.shutdown()

    assert [jar.name for jar in jars.iterdir()] == ["tiny-1.jar"]
    assert fetch_jars("tiny", ["org.example:tiny:1"]) == jars
    assert "hunter2" not in str(error.value)


def test_with_only_an_old_java_and_no_way_to_fetch_one_it_says_what_to_install(tmp_path, monkeypatch):
    (tmp_path / "java").write_text("#!/bin/sh\necho 'openjdk version \"11.0.2\"' >&2\n")
    (tmp_path / "java").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("JAVA_HOME", raising=False)
    monkeypatch.setitem(sys.modules, "rattler", None)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    with pytest.raises(InferbusError, match="apt install openjdk-17"):
        java.find_java()


@pytest.mark.slow
def test_the_demo_runs_from_a_wheel_installed_outside_the_checkout(tmp_path, pytestconfig):
    root, uv = pytestconfig.rootpath, [sys.executable, "-m", "uv", "--quiet"]
    subprocess.run([*uv, "build", "--out-dir", tmp_path, root], check=True)
    (wheel,) = tmp_path.glob("*.whl")
    packages = {name.split("/")[0] for name in zipfile.ZipFile(wheel).namelist()}
    assert all(name.startswith("inferbus") for name in packages)
    subprocess.run([*uv, "venv", f"--python={sys.executable}", tmp_path / "env"], check=True)
    install = "pip", "install", f"--python={tmp_path / 'env'}", "-c", root / "constraints.txt", f"{wheel}[local]"
    subprocess.run([*uv, *install], check=True)

    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    demo = subprocess.run(
        [tmp_path / "env/bin/inferbus", "demo"], cwd=tmp_path, env=environment, capture_output=True, text=True
    )
    assert demo.returncode == 0, demo.stderr
    assert float(demo.stdout.split("accuracy")[1].split("%")[0]) > 97
    assert "invalid_request: X has 3 features" in demo.stdout
    shutil.rmtree(tmp_path / "env")
