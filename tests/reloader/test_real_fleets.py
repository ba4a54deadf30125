"""Rollouts on two real replicas, under steady traffic."""

import itertools
import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from tests.support.environments import SERVERS
from tests.support.fleets import Fleets, repeating, tensor
from tests.support.servers import MlServer, answers
from tests.support.triton import Triton, config
from tests.support.waiting import wait_for

pytestmark = pytest.mark.heavy


class TritonReplica(Triton):
    name = "triton"

    def command(self):
        return *super().command(), "--model-control-mode=explicit", "--load-model=sum"

    def put(self, version):
        (folder := self.folder / f"models/times/{version}").mkdir(parents=True)
        (folder.parent / "config.pbtxt").write_text(config(takes=1))
        shutil.copy(SERVERS / "versioned_triton_model.py", folder / "model.py")

    def mend(self):
        """Leaves the broken version on disk, where it is the newest."""


class MlServerReplica(MlServer):
    name = "mlserver"

    def __init__(self, folder):
        super().__init__(folder)
        for unused in ("echo", "iris", "runtimes.py"):  # scikit-learn is slow to import
            shutil.move(folder / unused, folder.with_name(f"{folder.name}-{unused}"))
        shutil.copy(SERVERS / "versioned_mlserver_model.py", folder / "versioned.py")
        self._write("sum", "sum", 1)

    def is_ready(self):
        return answers(f"{self.http}/v2/models/sum/ready")

    def put(self, version):
        self._write(f"times/{version}", "times", version)

    def mend(self):
        """MLServer does not start with a broken version on disk."""
        shutil.rmtree(self.folder / "times/3")

    def _write(self, folder, name, version):
        (self.folder / folder).mkdir(parents=True, exist_ok=True)
        settings = {"name": name, "implementation": "versioned.Times", "parameters": {"version": str(version)}}
        (self.folder / folder / "model-settings.json").write_text(json.dumps(settings))


@pytest.mark.parametrize("kind", [TritonReplica, MlServerReplica])
def test_a_rollout_a_broken_version_a_revert_and_a_killed_replica_cost_no_request(bus, kind):
    fleets, numbers = Fleets(bus), itertools.count(1)
    replicas = steady, killed = [kind(bus.folder / name) for name in "ab"]
    addresses = [f"127.0.0.1:{each.http_port}" for each in replicas]
    fleets.reloader(fleets={"t/p": {"server": kind.name}}, audit_interval="500ms")

    def add(version, *more, status=0):
        for each in replicas:
            each.put(version)
        return fleets.run("add", "t/p", "times", version, "--wait", *more, status=status)

    def answered_by(version):
        seen = len(bus.results.to_the_end())
        wait_for(lambda: sum(each.json.get("version") == version for each in bus.results.poll()[seen:]) >= 5)

    def send():
        bus.send(tensor(number := next(numbers)), number)

    with ExitStack() as stack:
        for each in replicas:
            stack.callback(each.kill)
        with ThreadPoolExecutor() as pool:
            list(pool.map(kind.start, replicas))
        fleets.up("t/p", *addresses)
        add(1, "--label=stable")
        fleets.forwarder(fleet="t/p", model="times", max_batch=8, retry__attempts=1)
        with repeating(send):
            answered_by("1")
            add(2)
            fleets.run("label", "t/p", "times", 2, "stable", "--wait")
            answered_by("2")
            fleets.run("remove", "t/p", "times", 1, "--wait")
            assert answers(f"{steady.http}/v2/models/times/versions/1/ready") == (kind.name == "mlserver")
            assert ("keeps version 1 of times in memory" in fleets.run("show")) == (kind.name == "mlserver")

            said = add(3, "--label=stable", status=1)
            assert "halted" in said and "the weights are missing" in said
            assert sum("the weights are missing" in each.service.log for each in replicas) == 1
            for each in replicas:
                each.mend()
            assert "version 9 of times" in fleets.run("add", "t/p", "times", 9, "--wait", status=1)
            fleets.run("revert", "t/p", "times", "--wait")
            answered_by("1")

            killed.kill()
            answered_by("1")
            wait_for(lambda: fleets.latest(f"t/p {addresses[1]}")["state"] == "failed")
            killed.start()
            wait_for(lambda: fleets.latest(f"t/p {addresses[1]}")["state"] == "in_step")
            assert answers(f"{steady.http}/v2/models/sum/ready")  # which the fleet does not name
            steady.kill()
            answered_by("1")
        for id, result in bus.results.by_id(next(numbers) - 1).items():
            assert (result["status"], result["attempts"]) == ("ok", 1), result
            assert result["output"]["outputs"][0]["data"] == [int(id) * int(result["version"])]

        # A job of its own follows another label, over gRPC.
        over_grpc = "--set=fleet_scheme=grpc", f"--set=fleet_port={killed.grpc_port}", "--label=canary"
        (bus.folder / "in.jsonl").write_text("".join(json.dumps(tensor(each)) + "\n" for each in range(20)))
        job = "--fleet=t/p", "--protocol=v2", "--model=times", "--max-batch=8", "-i", "in.jsonl", "-o", "out.jsonl"
        bus.run("batch", "job", *job, *over_grpc)
        rows = [json.loads(line) for line in (bus.folder / "out.jsonl").read_text().splitlines()]
        assert [row["output"]["outputs"][0]["data"] for row in rows] == [[2 * each] for each in range(20)]
