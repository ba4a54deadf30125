"""A replica that may read the control topic, and cannot yet."""

from tests.support.stub import rows
from tests.support.waiting import wait_for

# One broker cannot lose the leader of just one topic, so the forwarder's process acts as if it had.
LEADERLESS = """
import os
from aiokafka.errors import LeaderNotAvailableError
from inferbus.worker import kafka_cluster, run
real, run.CONTROL_PATIENCE = kafka_cluster.open_reader, 0
def open_reader(*arguments):
    if os.path.exists("leaderless"):
        raise LeaderNotAvailableError()
    return real(*arguments)
kafka_cluster.open_reader = open_reader
"""


def test_it_waits_and_says_so_and_then_obeys_the_pause(bus, stub):
    (bus.folder / "sitecustomize.py").write_text(LEADERLESS)
    (bus.folder / "leaderless").touch()
    bus.send(rows(1), "a")
    bus.run("pause", bus.name)
    forwarder = bus.forwarder(stub.url, env={"PYTHONPATH": str(bus.folder)})

    forwarder.wait_for_log(words := f"waiting to read {bus.topic('control')}, which may hold a pause")
    wait_for(lambda: "LeaderNotAvailable" in forwarder.get("/readyz")[1])
    status, said = forwarder.get("/readyz")
    assert status == 503 and words in said and "serving" not in forwarder.log

    (bus.folder / "leaderless").unlink()
    forwarder.wait_ready().wait_for_log("paused until")
    assert not stub.calls
    bus.run("resume", bus.name)
    assert bus.results.by_id(1)["a"]["status"] == "ok"
