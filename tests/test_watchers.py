"""`by_id` is what most tests rely on to see a repeat."""

import pytest

from tests.support.stub import rows


def test_a_repeat_that_has_not_been_fetched_yet_is_seen(bus):
    bus.send_all({"a": 1, "b": 2}, topic=bus.topic("results"))
    bus.results.wait(2)
    bus.send(2, "b", topic=bus.topic("results"))
    with pytest.raises(AssertionError, match=r"repeated on .*\['b'\]"):
        bus.results.by_id(2)


def test_a_repeat_that_is_written_after_the_last_id_is_seen_when_the_test_ends(new_sim, model):
    with new_sim() as sim:
        sim.send(rows(1), "a")
        sim.forwarder(model)
        assert sim.results.by_id(1).keys() == {"a"}
        sim.send(rows(1), "a")
        with pytest.raises(AssertionError, match=r"repeated on .*\['a'\]"):
            sim.refuse_late_repeats()
