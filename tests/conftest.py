import asyncio
import gc
import logging
import os
import secrets
import shutil
import signal
from contextlib import contextmanager
from random import Random

import pytest
from confluent_kafka.schema_registry import SchemaRegistryClient
from hypothesis import HealthCheck, settings
from prometheus_client.metrics import MetricWrapperBase

from inferbus.local.broker import EmbeddedKafka
from inferbus.local.registry import EmbeddedRegistry
from inferbus.telemetry import metrics
from tests.support import servers
from tests.support.bus import Bus
from tests.support.environments import SYSTEM_PROGRAMS, put_java_on_path
from tests.support.s3 import S3
from tests.support.shared_kafka import shared_kafka
from tests.support.sim.bus import SimulatedBus
from tests.support.sim.clock import FakeClockLoop
from tests.support.sim.model import FakeModel
from tests.support.stub import StubModel
from tests.support.triton import Triton

# The fixtures and markers that make a test `slow`. The tests of each server but Kafka form an `xdist_group`.
NEEDS_A_SERVER = {"kafka", "lone_bus", "xdist_group", "heavy", "llm"}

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


@pytest.hookimpl(tryfirst=True)  # before `-m` selects
def pytest_collection_modifyitems(items):
    for item in items:
        if NEEDS_A_SERVER & {*item.fixturenames, *(marker.name for marker in item.iter_markers())}:
            item.add_marker("slow")
    # The short ones come last, so that no worker is left alone with a long one.
    items.sort(key=lambda item: not item.get_closest_marker("slow"))


def pytest_collection_finish(session):
    if any(item.get_closest_marker("slow") for item in session.items):
        put_java_on_path()
    gc.freeze()  # or each full collection would visit every module and test again
    gc.set_threshold(20_000)


@pytest.fixture(autouse=True)
def quick_tests_need_no_server(request, monkeypatch):
    if not request.node.get_closest_marker("slow"):
        for server in (EmbeddedKafka, servers.Server):
            monkeypatch.setattr(server, "start", lambda _: pytest.fail("a test that starts a server is marked `slow`"))


def pytest_make_parametrize_id(val, argname):
    """Binary data may hold the time, as gzip's does, and all workers must give a test the same id."""
    return argname if isinstance(val, bytes) and not val.isascii() else None


@pytest.fixture(scope="session")
def kafka(tmp_path_factory, worker_id):
    own = tmp_path_factory.getbasetemp()
    return shared_kafka((own if worker_id == "master" else own.parent) / "kafka")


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
def new_sim(monkeypatch, caplog, request):
    """For a test that needs one simulated bus after another. Names and jitter are the same in every run."""
    dice = Random(request.node.nodeid)
    monkeypatch.setattr("inferbus.backends.calls.Random", lambda: Random(dice.random()))

    @contextmanager
    def simulated():
        with asyncio.Runner(loop_factory=FakeClockLoop) as runner, monkeypatch.context() as clocks:
            runner.get_loop().take_over_clocks(clocks)
            yield SimulatedBus(runner.get_loop(), f"m{dice.randbytes(4).hex()}", caplog)
        for metric in vars(metrics).values():  # or each test would go through the series of all before it
            if isinstance(metric, MetricWrapperBase) and metric._labelnames:
                metric.clear()

    caplog.set_level(logging.INFO, "inferbus")
    return simulated


@pytest.fixture
def sim(new_sim):
    """Like `bus`, but in this process and on a fake clock."""
    with new_sim() as bus:
        yield bus
        bus.refuse_late_repeats()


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
