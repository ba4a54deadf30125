from collections import defaultdict

import pytest

from tests.support.sim.model import FakeModel
from tests.support.stub import adding


@pytest.fixture
def models():
    """Models a, b and c add 1, 10 and 100 to each row. Any other echoes."""
    models = defaultdict(FakeModel)
    for name, amount in zip("abc", (1, 10, 100), strict=True):
        models[name].behaviour = adding(amount)
    return models
