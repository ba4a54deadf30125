"""The planner against a model of the server's rules, and the fleet's state under commands."""

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from inferbus_reloader.desired import Trial, after_command, after_trial, on_trial
from inferbus_reloader.planner import Seen, is_right, next_config
from inferbus_schemas.fleets import Command, Fleet, Model


@st.composite
def models(draw):
    versions = sorted(draw(st.sets(st.integers(1, 4), min_size=1)))
    return Model("/m", tuple(versions), draw(st.dictionaries(st.sampled_from("xyz"), st.sampled_from(versions))))


class Replica:
    def __init__(self, wanted, available, labels, lenient):
        self.wanted, self.available, self.labels, self.lenient = wanted, available, labels, lenient

    def push(self, model):
        for label, version in model.labels.items():
            unchanged = self.labels.get(label, version) == version
            assert version in self.available or (self.lenient and unchanged), "the server would refuse this"
        self.wanted, self.labels = set(model.versions), dict(model.labels)

    def poll_disk(self, loads):
        self.available = self.available & self.wanted | self.wanted & loads

    def seen(self):
        return {
            "m": Seen(
                set(self.available), labels={k: v if v in self.available else None for k, v in self.labels.items()}
            )
        }

    def resolving(self):
        return {label for label, version in self.labels.items() if version in self.available}


FAULTS = ["none", "none", "push is lost", "answer is lost", "replica restarts", "reloader restarts"]


@given(
    models(),
    st.sets(st.integers(1, 4)),
    st.booleans(),
    st.lists(
        st.tuples(st.sampled_from(FAULTS), st.sets(st.integers(1, 4)), st.none() | st.none() | models()), max_size=12
    ),
    models(),
)
def test_from_any_state_under_any_faults_it_converges_and_no_served_label_stops_resolving(
    start, loaded, lenient, trouble, target
):
    replica, pushed = Replica(set(start.versions), set(start.versions) & loaded, dict(start.labels), lenient), None
    for fault, loads, new_target in [*trouble, *[("none", {1, 2, 3, 4}, None)] * 4]:
        target = new_target or target
        if fault == "replica restarts":
            replica, pushed = Replica(set(), set(), {}, lenient), None
        served = replica.resolving() & target.labels.keys()
        config = next_config({"m": target}, replica.seen(), pushed, labels_for_unavailable=lenient)
        if not is_right({"m": target}, replica.seen()) and config != pushed and fault != "push is lost":
            replica.push(config["m"])
            pushed = None if fault in ("answer is lost", "reloader restarts") else config
        assert served <= replica.resolving()
        replica.poll_disk(loads)
        assert served <= replica.resolving()
    assert (replica.available, replica.labels) == (set(target.versions), target.labels)
    assert is_right({"m": target}, replica.seen())


def run(fleet, action, version=None, label=None, loads=True, id=None):
    command = Command(id or str(len(fleet.verdicts)), "f", action, "m", version, label, "/m")
    fleet = after_command(fleet, command)
    for name in on_trial(fleet):
        fleet = after_trial(fleet, Trial("f", name, fleet.desired[name], None if loads else "corrupt"))
    return fleet, fleet.verdicts[command.id]


commands = st.tuples(
    st.sampled_from(["add", "add", "label", "unlabel", "revert", "remove"]),
    st.integers(1, 3),
    st.sampled_from(["stable", "canary"]),
)


@given(st.lists(commands, max_size=15))
def test_any_command_is_safe_to_repeat_and_leaves_every_label_a_version(sequence):
    fleet = Fleet("f")
    for command in sequence:
        fleet, _ = run(fleet, *command)
        assert run(fleet, *command)[0].proven == fleet.proven
        assert all(set(model.labels.values()) <= set(model.versions) for model in fleet.proven.values())


@pytest.fixture
def promoted():
    fleet = Fleet("f")
    for command in [("add", 1, "stable"), ("add", 2), ("label", 2, "stable")]:
        fleet, _ = run(fleet, *command)
    return fleet


def test_revert_brings_back_the_last_stable_version_even_if_it_was_removed(promoted):
    assert "is stable" in run(promoted, "remove", 2)[1].message
    fleet, _ = run(run(promoted, "remove", 1)[0], "revert")
    assert fleet.proven["m"] == Model("/m", (1, 2), {"stable": 1, "canary": 2})


def test_a_version_that_does_not_load_changes_nothing(promoted):
    fleet, _ = run(promoted, "add", 3, "stable", loads=False)
    assert (fleet.desired, fleet.proven, fleet.previous_stable) == (promoted.proven, promoted.proven, {"m": 1})
    assert fleet.halts["m"].reason == "corrupt"


def test_a_revert_does_not_wait_for_a_trial_and_outlasts_its_failure(promoted):
    fleet = after_command(promoted, Command("add", "f", "add", "m", 3))
    fleet = after_command(fleet, Command("revert", "f", "revert", "m"))
    assert fleet.proven["m"].labels == {"stable": 1, "canary": 2}
    assert after_trial(fleet, Trial("f", "m", fleet.desired["m"], "corrupt")).desired == fleet.proven


def test_state_of_format_1_keeps_opening():
    stored = b"""{"kind":"fleet","name":"f","revision":2,"replicas":["a:1"],"desired":{},"previous_stable":{"m":1},
        "proven":{"m":{"base_path":"/m","versions":[1],"labels":{"stable":1}}},"retired":{"m":["x"]},"forced_reloads":0,
        "halts":{"m":{"reason":"r","revision":1}},"verdicts":{"i":{"accepted":true,"message":"","revision":1}},"format":1}"""
    assert msgspec.json.decode(stored, type=Fleet).proven == {"m": Model("/m", (1,), {"stable": 1})}
