"""Which replicas a service calls, and what a model with a `fleet` inherits."""

import random

import pytest

from inferbus.config import Config
from inferbus.config.changes import Snapshot
from inferbus.config.topics import models_of
from inferbus.kafka.fleets import FleetStates
from inferbus.protocols.fleet.holders import NotServed, holders
from inferbus_schemas.fleets import Fleet, Model, Replica, Serving

OLD, BOTH, NEW = Serving([1], {"stable": 1}), Serving([1, 2], {"stable": 1}), Serving([2], {"stable": 2})
SERVER = {"fleet": "t/p", "protocol": "v2", "headers": {"x-key": "secret"}}


def called(*servings, state="updating", asked="stable"):
    states, models = FleetStates(), {"m": Model("", (2,), {"stable": 2})}
    states.fleets["f"] = Fleet("f", 1, [str(n) for n in range(len(servings))], models, models)
    for n, serving in enumerate(servings):
        states.replicas["f", str(n)] = Replica("f", str(n), state, 1, {"m": serving} if serving else {})
    return {int(address): version for address, version in holders(states, "f", "m", asked).items()}


def test_the_old_version_serves_beside_the_new_until_half_of_the_replicas_hold_that():
    assert called(OLD, OLD) == {0: 1, 1: 1}
    assert called(BOTH, OLD, OLD) == {0: 2, 1: 1, 2: 1}
    assert called(BOTH, NEW, OLD, OLD) == {0: 2, 1: 2}
    assert called(NEW, OLD, OLD, state="failed") == {0: 2}
    assert called(NEW, OLD, OLD, asked="2") == {0: 2}
    with pytest.raises(NotServed, match="no replica of f holds version 2"):
        called(None)


def test_a_replica_is_called_only_for_a_version_that_it_holds():
    chance = random.Random(1)
    for _ in range(300):
        servings = [chance.choice([OLD, BOTH, NEW]), *chance.choices([OLD, BOTH, NEW, None], k=chance.randrange(6))]
        chosen = called(*servings)
        assert all(version in servings[n].versions for n, version in chosen.items())
        assert 2 * len(chosen) >= len([each for each in servings if each])


def config(allowed=("10.*",), **sections):
    return Config.model_validate({"reloader": {"allow_addresses": allowed}, **sections})


def places(made):
    return {
        place: (each.function or each.server, bool(each.headers)) for place, each in models_of("m", made.owner("m"))
    }


def test_credentials_follow_a_label_but_not_another_fleet_or_a_url():
    variants = {
        "label": {"label": "canary", "share": "1%"},
        "fleet": {"fleet": "t/q", "share": "1%"},
        "port": {"fleet_port": 1, "share": "1%"},
        "url": {"url": "http://other", "share": "1%"},
        "code": {"function": "a:b", "share": "1%"},
    }
    assert places(config(models={"m": SERVER | {"label": "live", "variants": variants}})) == {
        "m": ("the fleet t/p, as live", True),
        "m/label": ("the fleet t/p, as canary", True),
        "m/fleet": ("the fleet t/q, as live", False),
        "m/port": ("the fleet t/p, as live", False),
        "m/url": ("http://other", False),
        "m/code": ("a:b", False),
    }
    main = {"url": "http://main", "protocol": "v2", "version": "7", "headers": {"x-key": "secret"}}
    made = config(models={"m": main | {"variants": {"v": {"fleet": "t/p", "share": "1%"}}}})
    assert places(made)["m/v"] == ("the fleet t/p, as stable", False)


def test_branches_and_a_stages_variants_inherit_a_fleet():
    branches = [{"name": "a"}, {"name": "b", "url": "http://other"}, {"name": "c", "fleet": "t/q"}]
    stage = SERVER | {"name": "s", "parallel": branches, "variants": {"v": {"label": "canary", "share": "1%"}}}
    made = config(pipelines={"m": {"stages": [stage]}})
    assert places(made) == {
        "a": ("the fleet t/p, as stable", True),
        "b": ("http://other", False),
        "c": ("the fleet t/q, as stable", False),
        "a/v": ("the fleet t/p, as canary", True),
        "b/v": ("http://other", False),
        "c/v": ("the fleet t/q, as canary", False),
    }
    assert [(each.model, each.label) for each in made.topics("m").layout.versioned if each.fleet == "t/p"] == [
        ("a", "stable"),
        ("a", "canary"),
    ]


@pytest.mark.parametrize(
    ("model", "words"),
    [
        (SERVER, "list its replicas in reloader.allow_addresses"),
        ({"fleet": "t/p"}, "set protocol to `v2`"),
        (SERVER | {"url": "http://a"}, "in place of `url`"),
        ({"url": "http://a", "label": "canary"}, "go with `fleet`"),
    ],
)
def test_a_mistake_is_named(model, words):
    with pytest.raises(ValueError, match=words):
        config(None, models={"m": model})


def test_a_change_of_the_allowed_addresses_reaches_only_the_names_with_a_fleet():
    models = {"m": SERVER, "plain": {"url": "http://a"}}
    before, after = (Snapshot(config([pattern], models=models)) for pattern in ("10.*", "10.1.*"))
    assert before.settings_of("m") != after.settings_of("m")
    assert before.settings_of("plain") == after.settings_of("plain")
