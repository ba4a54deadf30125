"""Workers that go bad."""

import shutil
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from tests.support.waiting import wait_for


@pytest.fixture(autouse=True)
def models(bus):
    shutil.copy(Path(__file__).with_name("models.py"), bus.folder)


def serve(bus, name, *flags):
    return bus.start("forwarder", bus.name, f"--function=models:{name}", "--set=retry.attempts=1", *flags)


def test_a_worker_that_leaks_is_replaced_and_only_a_request_that_is_too_much_for_a_new_one_fails(bus):
    bus.send_all({n: "huge" if n == 6 else n for n in range(12)})
    serve(bus, "leaks")

    results = bus.results.by_id(12, timeout=120)
    assert "ran out of memory" in results.pop("6")["error"]["message"]
    assert {(each["status"], each["attempts"]) for each in results.values()} == {("ok", 1)}


def test_a_worker_is_recycled_by_its_memory(bus):
    bus.send_all(dict.fromkeys(range(6), 0))
    service = serve(bus, "leaks", "--set=max_worker_memory=110MB")

    held = [each["output"] for each in bus.results.by_id(6, timeout=120).values()]
    assert held.count(1) > 1 and "over max_worker_memory" in service.log and "ran out of memory" not in service.log


def test_a_replica_whose_function_hangs_as_it_loads_again_ends(bus):
    bus.send(1, "a")
    service = serve(bus, "LoadsOnce", "--set=timeout=1s")

    assert service.process.wait(120) == 1 and "the function does not load again" in service.log


def test_what_a_function_has_started_ends_with_a_service_that_is_killed(bus):
    bus.send(1, "a")
    service = serve(bus, "starts_a_helper")
    helper = psutil.Process(bus.results.by_id(1)["a"]["output"])

    service.process.kill()
    wait_for(lambda: not helper.is_running() or helper.status() == psutil.STATUS_ZOMBIE)


def test_a_standard_error_that_nobody_reads_holds_up_nothing(bus):
    bus.send_all({n: n for n in range(20)})
    command = sys.executable, "-m", "inferbus", "forwarder", bus.name, "--function=models:chatters"
    with subprocess.Popen(
        [*command, f"--bootstrap={bus.bootstrap}"], cwd=bus.folder, stderr=subprocess.PIPE
    ) as service:
        try:
            assert {each["status"] for each in bus.results.by_id(20).values()} == {"ok"}
        finally:
            service.kill()


def test_up_says_that_it_has_started_only_once_the_function_has_loaded(bus):
    (bus.folder / "inferbus.yaml").write_text(
        f"models: {{{bus.name}: {{function: 'models:Scale', options: {{factor: 2, waits_for: weights}}}}}}"
    )
    up = bus.start("up")
    up.wait_for_log("still loading")
    bus.run("status", bus.name)
    assert "Everything has started" not in up.log

    (bus.folder / "weights").touch()
    up.wait_for_log("Everything has started")
