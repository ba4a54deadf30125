"""Renders a chart with real Helm, reads what it made, and runs its pods' commands."""

import json
import re
import subprocess

import yaml

from inferbus.config import load_config
from inferbus.runtime.processes import free_port
from tests.support.bus import INFERBUS
from tests.support.environments import program
from tests.support.kubernetes import CHARTS, pods
from tests.support.waiting import wait_for


def helm(verb, chart, size, changes=None):
    values = ["-f", CHARTS / chart / f"ci/{size}-values.yaml"] * bool(size) + ["-f", "-"]
    command = [program("helm"), *verb.split(), CHARTS / chart, *values]
    return subprocess.run(command, input=json.dumps(changes or {}), capture_output=True, text=True)


def render(chart, size, changes=None):
    done = helm("template demo", chart, size, changes)
    assert done.returncode == 0, done.stderr
    return list(filter(None, yaml.safe_load_all(done.stdout)))


def of_kind(manifests, kind):
    return [manifest for manifest in manifests if manifest["kind"] == kind]


def made(manifests):
    return {topic["spec"]["topicName"] for topic in of_kind(manifests, "KafkaTopic")}


def triggers(manifests):
    return [each["metadata"] for scaled in of_kind(manifests, "ScaledObject") for each in scaled["spec"]["triggers"]]


def watched(manifests):
    for trigger in triggers(manifests):
        assert {type(value) for value in trigger.values()} == {str}
        assert trigger["offsetResetPolicy"] == "earliest"
    return {(trigger["topic"], trigger["consumerGroup"]) for trigger in triggers(manifests)}


def config_in(manifests, folder):
    (folder / "rendered.yaml").write_text(of_kind(manifests, "ConfigMap")[0]["data"]["inferbus.yaml"])
    return load_config(folder / "rendered.yaml")


def start_pods(bus, manifests, secret=None, probes=("startup", "liveness", "readiness")):
    """Does a kubelet's part: mounts become folders, and the address and port become ones on loopback.

    The bus's folder stands for the image's working folder. It returns once the given probes pass.
    """
    started = []
    for pod in pods(manifests):
        (container,), port = pod["spec"]["containers"], free_port()
        mounts = {mount["mountPath"]: bus.folder / mount["name"] for mount in container["volumeMounts"]}
        for folder in mounts.values():
            folder.mkdir(exist_ok=True)
        for name, text in of_kind(manifests, "ConfigMap")[0]["data"].items():
            (mounts["/etc/inferbus"] / name).write_text(text)

        def local(text, mounts=mounts, port=port):
            text = re.sub(r"^/[\w/-]+$|/[\w/-]+(?=/)", lambda path: str(mounts.get(path[0], path[0])), text)
            return (
                text.replace("$(JOB_NAME)", "demo-1")
                .replace("=0.0.0.0", "=127.0.0.1")
                .replace("=9464", f"={port}")
                .replace("=8700", "=0")
            )

        assert container["command"] == ["inferbus"]
        env = {each["name"]: local(each["value"]) for each in container["env"] if "value" in each}
        command = ["env", "-C", local(container.get("workingDir", ".")), *INFERBUS, *map(local, container["args"])]
        service = bus.launch(command, env | (secret if "envFrom" in container else {}))
        asked = filter(None, (container.get(f"{probe}Probe") for probe in probes))
        started.append((service, [probe["httpGet"]["path"] for probe in asked]))
    for service, paths in started:
        wait_for(lambda s=service, paths=paths: all(s.get(path)[0] == 200 for path in paths), lambda s=service: s.log)
    return [service for service, _ in started]
