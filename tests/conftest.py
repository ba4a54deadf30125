import asyncio
import logging
import os
import secrets
import shutil
import signal
from contextlib import contextmanager

import pytest
from confluent_kafka.schema_registry import SchemaRegistryClient
from hypothesis import HealthCheck, settings

from inferbus.local.broker import EmbeddedKafka
from inferbus.local.registry import EmbeddedRegistry
from tests.support import servers
from tests.support.bus import Bus
from tests.support.environments import SYSTEM_PROGRAMS, put_java_on_path
from tests.support.s3 import S3
from tests.support.sim.bus import SimulatedBus
from tests.support.sim.clock import FakeClockLoop
from tests.support.sim.model import FakeModel
from tests.support.stub import StubModel
from tests.support.triton import Triton

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")

os.environ["AWS_EC2_METADATA_DISABLED"] = "true"  # tests stay on loopback
signal.signal(signal.SIGINT, signal.default_int_handler)  # in a background job, services would inherit ignoring it
for variable in [name for name in os.environ if name.startswith("INFERBUS_")]:
    if not variable.startswith(("INFERBUS_MAVEN", "INFERBUS_TEST")):
        del os.environ[variable]


def pytest_configure(config):
    lacking = {package for name, package in SYSTEM_PROGRAMS.items() if not shutil.which(name)}
    if lacking and config.option.markexpr == "heavy":
        raise pytest.UsageError(f"the heavy tests need a system package: `apt install {' '.join(lacking)}`, or `brew`")
    put_java_on_path()


def pytest_make_parametrize_id(val, argname):
    """Binary data may hold the time, as gzip's does, and all workers must give a test the same id."""
    return argname if isinstance(val, bytes) and not val.isascii() else None


@pytest.fixture(scope="session")
def kafka(tmp_path_factory):
    properties = {"auto.create.topics.enable": "false"}
    with EmbeddedKafka(tmp_path_factory.mktemp("kafka"), properties=properties) as broker:
        yield broker
        broker.kill()


@pytest.fixture
def bus(kafka, tmp_path):
    """A model name of the test's own on the shared broker."""
    with Bus(kafka.bootstrap, f"m{secrets.token_hex(4)}", tmp_path) as bus:
        yield bus


@pytest.fixture
def stub():
    with StubModel() as model:
        yield model


@pytest.fixture
def new_sim(monkeypatch, caplog):
    """For a test that needs one simulated bus after another."""

    @contextmanager
    def simulated():
        with asyncio.Runner(loop_factory=FakeClockLoop) as runner, monkeypatch.context() as clocks:
            runner.get_loop().take_over_clocks(clocks)
            yield SimulatedBus(runner.get_loop(), f"m{secrets.token_hex(4)}", caplog)

    caplog.set_level(logging.INFO, "inferbus")
    return simulated


@pytest.fixture
def sim(new_sim):
    """Like `bus`, but in this process and on a fake clock."""
    with new_sim() as bus:
        yield bus


@pytest.fixture
def model():
    """Like `stub`, for `sim`."""
    return FakeModel()


@pytest.fixture(scope="session")
def registry(kafka, tmp_path_factory):
    with EmbeddedRegistry(tmp_path_factory.mktemp("registry"), kafka.bootstrap) as running:
        running.client = SchemaRegistryClient({"url": running.url})
        yield running


def shared(make):
    @pytest.fixture(scope="session")
    def server(tmp_path_factory):
        with make(tmp_path_factory.mktemp("server")) as running:
            yield running

    return server


s3 = shared(S3)
mlserver = shared(servers.MlServer)
triton = shared(Triton)
kserve = shared(servers.KServe)
seldon = shared(servers.Seldon)
torchserve = shared(servers.TorchServe)
torchserve_v1 = shared(lambda folder: servers.TorchServe(folder, service_envelope="kserve"))
tfserving = shared(servers.labelled_tf_serving)
