"""A share outlives restarts, but not its variant."""

import pytest
from msgspec.structs import replace

from inferbus_schemas.control import Share, Variant
from tests.support.sim.model import FakeModel


@pytest.mark.slow
def test_a_share_is_cleared_once_no_replica_has_had_its_variant_for_half_an_hour(sim, model):
    sim.forwarder(model, variants={"kept": {"double": FakeModel(), "share": "5%"}}, idle_probe_interval="0s")
    sim.command(*(Share(name, 100, sim.now_ms) for name in ("kept", "gone", "elsewhere")))
    sim.wait(1500)
    sim.command(replace(sim.control().layout, variants=[Variant("elsewhere", sim.name, "canary", 5)]))
    assert len(sim.control().shares) == 3

    sim.wait(400)
    assert [share.variant for share in sim.control().shares] == ["kept", "elsewhere"]
