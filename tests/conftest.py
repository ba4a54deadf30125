import os
import secrets

import pytest
from hypothesis import HealthCheck, settings

from inferbus.local.broker import EmbeddedKafka
from tests.support.bus import Bus
from tests.support.stub import StubModel

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")

for variable in [name for name in os.environ if name.startswith("INFERBUS_")]:
    if not variable.startswith(("INFERBUS_MAVEN", "INFERBUS_TEST")):
        del os.environ[variable]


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
