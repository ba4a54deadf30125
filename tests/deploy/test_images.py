"""With no container engine, the Dockerfile's install steps are run in a clean folder."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.environments import program

ROOT = Path(__file__).parents[2]
STAGES = {
    name: (base, body)
    for base, name, body in re.findall(
        r"FROM (\S+) AS (\S+)\n(.*?)(?=\nFROM|\Z)", (ROOT / "deploy/Dockerfile").read_text(), re.DOTALL
    )
}
USES_THE_REGISTRY = "import inferbus.registry.avro, inferbus.registry.json_schema, inferbus.registry.protobuf"


def protos_in(folder):
    return {path.relative_to(folder) for path in folder.glob("inferbus/registry/protos/**/*.proto")}


def steps(stage):
    base, body = STAGES[stage]
    return [*(steps(base) if base in STAGES else []), *re.findall(r"^([A-Z]+) (.*)", body, re.MULTILINE)]


@pytest.mark.parametrize(
    ("targets", "module"),
    [
        (
            "forwarder stage gateway batch-worker",
            ", ".join(f"inferbus_{each}.service" for each in ("forwarder", "stage", "gateway", "batch.worker")),
        ),
        ("batch", "inferbus_batch.inputs.parquet, inferbus_batch.own_services"),
        ("example", "inferbus.local.digits"),
        ("reloader", "inferbus_reloader.stubs as s; s.skip_tensorflow(); import inferbus_reloader.service"),
    ],
)
@pytest.mark.slow
def test_a_targets_install_steps_give_a_working_service(targets, module, tmp_path):
    finals, source, prefix = {each: dict(steps(each)) for each in targets.split()}, tmp_path / "src", tmp_path / "opt"
    (install,) = {re.match(r"--from=(\S+)", final["COPY"])[1] for final in finals.values()}
    source.mkdir()
    # This environment's uv stands in for the one that pip would install.
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    for verb, rest in steps(install):
        if verb == "COPY":
            for name in rest.split()[:-1]:
                assert f"!{name}\n" in (ROOT / ".dockerignore").read_text()
                (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, source / name)
        elif verb == "RUN" and rest.startswith("uv "):
            subprocess.run(rest.replace("/opt/inferbus", str(prefix)), shell=True, cwd=source, env=env, check=True)
    shutil.rmtree(source)

    for target, final in finals.items():
        command = [prefix / "bin" / json.loads(final["ENTRYPOINT"])[0], *json.loads(final["CMD"])]
        usage = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        assert usage.startswith(f"Usage: inferbus {'[OPTIONS]' if target == 'example' else target}")
        assert final["USER"] == "10001:10001"
    subprocess.run([prefix / "bin/python", "-c", f"import {module}"], cwd=tmp_path, check=True)
    assert bool(list(prefix.glob("lib/*/site-packages/tensorflow"))) == (targets == "reloader")

    subprocess.run([prefix / "bin/python", "-c", USES_THE_REGISTRY], cwd=tmp_path, check=True)
    (packages,) = prefix.glob("lib/*/site-packages")
    assert protos_in(packages) == protos_in(ROOT) != set()
    assert str(packages) in subprocess.check_output([prefix / "bin/pip", "--version"], text=True)


@pytest.mark.slow
def test_the_compose_file_is_valid_and_builds_targets_that_exist():
    command = [program("docker-compose"), "-f", ROOT / "deploy/compose.yaml", "--profile=*", "config", "--format=json"]
    services = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)["services"].values()
    assert {service["build"]["target"] for service in services if "build" in service} == {
        name for name, (base, _) in STAGES.items() if base == "runtime"
    }
    volumes = [volume for service in services for volume in service.get("volumes", ())]
    assert all(Path(volume["source"]).exists() for volume in volumes if volume["type"] == "bind")
