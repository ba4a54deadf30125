import pytest

from inferbus.local.broker import EmbeddedKafka
from tests.support.bus import Bus


@pytest.fixture
def bus(kafka, bus):
    """With a prefix of its own, or its gateway would follow the topics of every other test."""
    bus.env["INFERBUS_KAFKA__PREFIX"] = bus.name
    return bus


@pytest.fixture
def lone_bus(tmp_path):
    """On a broker that the test may stop."""
    with EmbeddedKafka(tmp_path / "kafka") as broker, Bus(broker.bootstrap, "lone", tmp_path) as bus:
        bus.broker = broker
        yield bus
        broker.kill()
