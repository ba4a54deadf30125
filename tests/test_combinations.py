"""Features in combination: a seed draws a config, its traffic and its faults, and a reference says what must come.

`make combinations` runs many more seeds. To look at one, run `pytest tests/test_combinations.py -k 'seed-17]' -s`.
"""

import os

import pytest

from tests.support.combinations.check import broken_promises
from tests.support.combinations.plan import draw_plan
from tests.support.combinations.run import play

SEEDS = range(int(os.environ.get("INFERBUS_TEST_SEEDS", "300")))


@pytest.mark.parametrize("seed", SEEDS, ids="seed-{}".format)
def test_no_combination_of_features_and_faults_breaks_a_promise(sim, monkeypatch, seed):
    plan = draw_plan(seed)
    print(plan)
    assert broken_promises(plan, play(sim, monkeypatch, plan)) == {}


def forget_order(monkeypatch):
    monkeypatch.setattr("inferbus.engine.decide.write_order.WriteOrder.expect", lambda *_: None)


def skip_tombstones(monkeypatch):
    monkeypatch.setattr("inferbus.step.emitter.Emitter.deletes", lambda *_: False)


def let_replays_overwrite(monkeypatch):
    monkeypatch.setattr("inferbus.step.turns.SourceKind.guards", lambda *_: False)


def keep_old_items(monkeypatch):
    monkeypatch.setattr("inferbus.backends.table.emitted.EmittedIndex.owned_by", lambda *_: [])


def rescore_every_change(monkeypatch):
    monkeypatch.setattr("inferbus.backends.table.index.ChangeIndex.is_newest", lambda *_: True)


def emit_trials(monkeypatch):
    monkeypatch.setattr("inferbus.step.emitter.Emitter._may_emit", lambda *_: True)


def stream_every_call(monkeypatch):
    monkeypatch.setattr("inferbus.worker.backends.BackendBuilder._may_stream", lambda *_: True)


def believe_the_fallback(monkeypatch):
    from inferbus.backends.choice import Choice

    def strike_off(self, trip, failure, strike_off=Choice._strike_off):
        strike_off(self, trip, failure)
        if trip.at == self._fallback:
            trip.route.clear()

    monkeypatch.setattr(Choice, "_strike_off", strike_off)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("put_back", "promise"),
    [
        (forget_order, "a key's outcomes keep their order"),
        (skip_tombstones, "a table ends right"),
        (let_replays_overwrite, "a table ends right"),
        (keep_old_items, "no old item stays"),
        (rescore_every_change, "a table ends right"),
        (emit_trials, "what is emitted is what the reference emits"),
        (stream_every_call, "a stream is one call's, of the last stage and of no shadow"),
        (believe_the_fallback, "each request has the reference's outcome"),
    ],
)
def test_the_seeds_catch_a_fault_that_is_put_back(new_sim, monkeypatch, put_back, promise):
    put_back(monkeypatch)

    def is_caught_by(seed):
        with new_sim() as sim:
            return promise in broken_promises(plan := draw_plan(seed), play(sim, monkeypatch, plan))

    assert any(map(is_caught_by, range(300)))
