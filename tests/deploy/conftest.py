import pytest


@pytest.fixture
def kafka_values(bus):
    return {"bootstrap": bus.env.pop("INFERBUS_BOOTSTRAP"), "prefix": bus.name}
