"""Plays a plan on the simulated bus."""

import asyncio
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from random import Random

from aiokafka.errors import NotEnoughReplicasError

from inferbus.payload.store import StoreUnavailable
from tests.support.combinations.config import Models, settings_of
from tests.support.topics import as_bytes

TOPICS = "scored", "high", "failed"
SETTLED_AFTER = 1.3  # which is longer than a repair waits


@dataclass
class Seen:
    """What the topics held before the replay, and what the emitted ones hold after it."""

    ids: dict  # the plan's id for each request id
    results: list
    letters: list
    emitted: dict
    emitted_at_end: dict
    were_cancelled_in_time: set
    stored: dict
    copies: list  # the shadows' outcomes
    chunks: list


class Store(dict):
    url, is_down = "store", False

    def __bool__(self):
        return True

    def is_needed_for(self, value):
        return len(value or b"") > 900

    async def check(self):
        await asyncio.sleep(0.005)
        if self.is_down:
            raise StoreUnavailable("the store is down")

    async def put(self, body):
        await self.check()
        self[reference := str(len(self))] = body
        return reference

    async def size_of(self, reference):
        return len(await self.read(reference, 0))

    async def read(self, reference, size):
        await self.check()
        return self[reference]


def play(sim, monkeypatch, plan):
    game = Game(sim, plan)
    monkeypatch.setattr("inferbus.worker.wiring.open_store", lambda *_: game.store if plan.has_store else None)
    monkeypatch.setattr("inferbus.backends.calls.Random", lambda: Random(plan.seed))
    return game.play()


class Game:
    def __init__(self, sim, plan):
        self.sim, self.plan, self.dice = sim, plan, Random(plan.seed)
        self.models, self.store, self.ids, self.cancelled_in_time = Models(plan.seed), Store(), {}, set()
        self.unsent, self.replicas = list(plan.records), []

    def play(self):
        sim, plan = self.sim, self.plan
        sim.kafka.partitions = 2
        sim.create("orders", cleanup_policy="compact" if plan.is_table else "delete")
        whole, stages = settings_of(plan)
        sim.configure(whole, stages if plan.is_pipeline else stages["s0"], is_pipeline=plan.is_pipeline)
        self.replicas = [(index, sim.start_step(index, self.models, "s0")) for index in range(len(plan.stages))]
        for number, fault in enumerate([*plan.faults, "nothing"]):
            self.send_some()
            if number == plan.rescores_before:
                sim.rescore(self.dice.choice([None, "bulk"]) if plan.has_queues else None)
            with getattr(self, fault.replace(" ", "_"))():
                self.send_some()
                sim.wait(self.dice.uniform(0.05, 0.6))
        self.send_some(len(self.unsent))
        self.settle()
        results, letters, emitted = list(sim.results.poll()), list(sim.dead_letters.poll()), self.emitted()
        copies = list(sim.watch(sim.topic("shadow")).poll()) if any("shadow" in s.roles for s in plan.stages) else []
        if plan.is_table:
            self.models.is_healed = True
            sim.replay([letter for letter in letters if "inferbus-event" in letter.headers])
            self.settle()
        chunks = [each.json for each in sim.watch(sim.topic("chunks")).poll()]
        at_end = self.emitted() | ({"digits": sim.watch("digits").poll()} if plan.emits_items else {})
        return Seen(self.ids, results, letters, emitted, at_end, self.cancelled_in_time, self.store, copies, chunks)

    def emitted(self):
        return {topic: self.sim.watch(topic).poll() for topic in TOPICS}

    def settle(self):
        self.sim.until_rescored()
        self.sim.until(self.sim.kafka.is_drained, "every record to be committed")
        if "cut off" in self.plan.faults or self.models.is_healed or self.plan.rescores_before is not None:
            self.sim.wait(SETTLED_AFTER)
            self.sim.until(self.sim.kafka.is_drained, "every repair to be committed")

    def send_some(self, count=5, *, is_paused=False):
        records, self.unsent = self.unsent[:count], self.unsent[count:]
        for record in records:
            body = None if record.n is None else {"n": record.n, "even": record.n % 2 == 0, "open": record.is_open}
            if record.is_event and self.plan.has_envelope:
                change = {"op": "u" if body else "d", "after": body}
                for value in [change] if body else [change, None]:
                    self.ids[self.sim.send(value, topic="orders", key=record.key)] = record.id
                continue
            if record.is_event:
                self.ids[self.sim.send(body, topic="orders", key=record.key)] = record.id
                continue
            self.ids[record.id], headers = record.id, {"inferbus-emit": "true"} if record.asks_to_emit else {}
            headers["inferbus-stream"] = "true"
            if record.is_large:
                self.store[f"sent {record.id}"], body = as_bytes(body | {"padding": "x" * 1000}), b""
                headers["inferbus-payload"] = f"sent {record.id}"
            topic = ".".join(filter(None, [self.sim.requests, record.queue]))
            self.sim.send(body, record.id, topic=topic, key=record.key, headers=headers)
        self.sim.wait(self.dice.uniform(0, 0.05))
        if ids := self.plan.cancelled & {record.id for record in records}:
            self.sim.cancel(*sorted(ids))
            self.cancelled_in_time |= ids if is_paused else set()

    def take_replica(self):
        return self.replicas.pop(self.dice.randrange(len(self.replicas)))

    def add_replica(self, index):
        self.replicas.append((index, self.sim.start_step(index, self.models, "s0")))

    # Each fault lasts while its block runs.

    @contextmanager
    def kill(self, how="kill"):
        index, replica = self.take_replica()
        getattr(replica, how)()
        yield
        self.add_replica(index)

    def nothing(self):
        return nullcontext()

    def stop(self):
        return self.kill("stop")

    @contextmanager
    def join(self):
        self.add_replica(self.dice.randrange(len(self.plan.stages)))
        yield

    @contextmanager
    def outage(self):
        """Of all the models of one stage but its fallback, which may refuse everything meanwhile."""
        stage = self.dice.choice(self.plan.stages).name
        down = [model for name, model in self.models.items() if name[:2] == stage and not name.endswith("fallback")]
        self.models.fallbacks_refuse = self.dice.random() < 0.5
        for model in down:
            model.stop()
        yield
        self.models.fallbacks_refuse = False
        for model in down:
            model.start()

    @contextmanager
    def pause(self):
        self.sim.pause()
        self.send_some(is_paused=True)
        yield
        self.sim.resume()

    @contextmanager
    def refusal(self):
        topic = self.sim.kafka.topics[self.dice.choice([*TOPICS, self.sim.topic("results")])]
        topic.refusal = NotEnoughReplicasError()
        yield
        topic.refusal = None

    @contextmanager
    def store_outage(self):
        self.store.is_down = True
        yield
        self.store.is_down = False

    @contextmanager
    def cut_off(self):
        index, replica = self.dice.choice(self.replicas)
        with replica.cut_off():
            self.send_some()
            self.add_replica(index)
            yield
