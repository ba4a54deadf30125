"""Real services in this process, wired as ever, on a fake clock, between doubles of Kafka and of the model.

Time passes only inside `until` and `wait`, and inside what calls them.
"""

import asyncio
import secrets
import time
from contextlib import contextmanager
from functools import cached_property, partial

from inferbus.config import load_config
from inferbus.config.load import Override
from inferbus.control.state import ControlState, message_for
from inferbus.kafka.records import Message, TopicPartition, position_of
from inferbus.protocols import model_of
from inferbus.telemetry.metrics import REGISTRY
from inferbus.worker.host import Tenant
from inferbus.worker.run import Surroundings
from inferbus_forwarder.service import run_forwarder
from inferbus_schemas.control import Cancel, Pause, Rescore
from inferbus_stage.service import run_stage
from tests.support.sim.cluster import FakeCluster
from tests.support.sim.kafka import FakeKafka
from tests.support.topics import Seen, Watcher, as_bytes, headers_with_id

SERVER = {"url": "http://model", "protocol": "v1"}


class SimulatedBus:
    def __init__(self, loop, name, caplog):
        self.name = name
        self.kafka = FakeKafka()
        self.create = self.kafka.create
        self.requests = self.topic("requests")
        self.run = loop.run_until_complete
        self._loop, self._caplog = loop, caplog
        self._services, self._watchers = [], []

    @property
    def now(self):
        return self._loop.time()

    @property
    def now_ms(self):
        return time.time_ns() // 10**6

    @property
    def log(self):
        return self._caplog.text

    def until(self, condition, what="the condition", timeout=60):
        """Returns the condition's first truthy value."""
        began = self.now
        while not (value := condition()):
            assert self.now < began + timeout, f"gave up waiting for {what() if callable(what) else what}"
            self.wait(max(0.01, (self.now - began) / 20))
        return value

    def wait(self, seconds):
        self.run(asyncio.sleep(seconds))
        for service in self._services:
            service.raise_if_crashed()

    def topic(self, kind):
        return f"inferbus.{self.name}.{kind}"

    @cached_property
    def results(self):
        return self.watch(self.topic("results"))

    @cached_property
    def dead_letters(self):
        return self.watch(self.topic("dead-letter"))

    def watch(self, topic):
        self._watchers.append(LogWatcher(self, topic))
        return self._watchers[-1]

    def refuse_late_repeats(self):
        """Lets the services run on after a test, and fails if they repeat what `by_id` gave it."""
        if strict := [watcher for watcher in self._watchers if not watcher.may_repeat]:
            self.run(asyncio.sleep(1))
        for watcher in strict:
            watcher.refuse_repeats()

    def send(self, value, id=None, *, headers=(), topic=None, key=None, partition=None, timestamp=None):
        self.create(topic := topic or self.requests)
        key, named = _encoded(key), [(name, _encoded(text)) for name, text in headers_with_id(id, headers)]
        at = self.kafka.partition_of(Message(topic, key, None, [], partition))
        self.kafka.append(at, key, as_bytes(value), named, timestamp)
        return position_of(self.kafka.log(at)[-1])

    def replay(self, letters):
        """Sends events' dead letters back, as `inferbus replay` does."""
        for letter in letters:
            topic, partition, offset = letter.headers["inferbus-source"].decode().rsplit("-", 2)
            log = self.kafka.log(TopicPartition(topic, int(partition)))
            was_omitted = "inferbus-omitted" in letter.headers
            original = next(each for each in log if each.offset == int(offset)) if was_omitted else letter
            topic = self.requests if topic == letter.headers["inferbus-event"].decode() else topic
            headers = {name: value for name, value in letter.headers.items() if "error" not in name}
            self.send(original.value, topic=topic, key=original.key, headers=headers | {"inferbus-replay": "replay"})

    def send_all(self, values, **options):
        for id, value in values.items():
            self.send(value, id, **options)

    def committed(self):
        return self.kafka.groups[f"inferbus.{self.name}"].commits.get(TopicPartition(self.requests, 0), (-1, ""))

    def forwarder(self, model, /, protocol="v1", **settings):
        """`retry__attempts=2` sets `retry.attempts`. A variant names its model as `double`."""
        variants = settings.get("variants", {})
        models = {self.name: model} | {name: own["double"] for name, own in variants.items()}
        if variants:
            settings["variants"] = {
                name: {k: v for k, v in own.items() if k != "double"} for name, own in variants.items()
            }
        self.configure({"protocol": protocol} | settings, {"url": model.url}, is_pipeline=False)
        return self.start_step(0, models)

    def pipeline(self, models, stages, **settings):
        """Runs every stage, branch and variant on the model of its name. `parallel` is by name too, as `stages` is."""
        self.configure(settings, stages, is_pipeline=True)
        return {name: self.start_step(index, models) for index, name in enumerate(stages)}

    def configure(self, settings, steps, *, is_pipeline):
        """`steps` has a pipeline's stages by name, or else more settings of the model."""

        def listed(links):
            return [
                {"name": name, **SERVER, **own} | ({"parallel": listed(own["parallel"])} if "parallel" in own else {})
                for name, own in links.items()
            ]

        section, own = ("pipelines", {"stages": listed(steps)}) if is_pipeline else ("models", SERVER | steps)
        given = {key: value for key, value in (own | settings).items() if value is not None}
        self.config = load_config(None, [Override((section, self.name, *k.split("__")), given[k], k) for k in given])

    def start_step(self, index, models, own_name=None):
        """Runs one more replica of that stage, or of the forwarder, whose own model may be under `own_name`."""

        def protocols_of(step):
            doubles = {label: label.split("/")[-1].replace(self.name, own_name or self.name) for label in step.models}
            return {label: models[doubles[label]].behind(model_of(label), each) for label, each in step.models.items()}

        is_stage = self.name in self.config.pipelines
        run = partial(run_stage, index=index) if is_stage else run_forwarder
        self._services.append(service := Service(self, partial(run, self.config, self.name), protocols_of))
        self.until(lambda: service.assemblies, "the service to start")
        return service

    def pause(self, queue=None):
        self.command(Pause(True, self.now_ms, queue=queue))

    def resume(self, ends_all=False):
        self.create(self.topic("control"))
        self.command(*self.control().resumes(self.now_ms, ends_all=ends_all))

    def cancel(self, *ids, batch_id=None):
        self.command(Cancel(secrets.token_hex(), self.now_ms, [*map(str, ids)], batch_id))

    def rescore(self, queue=None):
        """Orders the whole source to be served again."""
        extents = [self.kafka.extent(at) for at in self.kafka.partitions_of(self.config.topics(self.name).source)]
        starts, ends = [each.start for each in extents], [each.stop for each in extents]
        self.command(order := Rescore(f"at{self.now_ms}", self.now_ms, starts, ends, queue))
        return order

    def until_rescored(self, timeout=60):
        self.until(lambda: not self.control().running_rescore, "the rescore to end", timeout)

    def control(self):
        (state := ControlState()).apply(self.kafka.log(TopicPartition(self.topic("control"), 0)))
        return state

    def start(self, work):
        return self._loop.create_task(work)

    def command(self, *entries):
        for message in (message_for(self.topic("control"), entry) for entry in entries):
            self.send(message.value, topic=message.topic, key=message.key)
        self.wait(0.2)


class Service:
    def __init__(self, bus, run, protocols_of):
        self._bus, self._tenant, self._cluster = bus, Tenant(asyncio.Event()), FakeCluster(bus.kafka)
        self._task = bus.start(run(surroundings=Surroundings(self._tenant, lambda *_: self._cluster, protocols_of)))

    @property
    def assemblies(self):
        """Of the step, and then of its hooks and shadows."""
        return self._tenant.assemblies

    @property
    def problem(self):
        """What `/readyz` would say."""
        return self.assemblies[0].why_not_ready()

    def wait_ready(self, timeout=60):
        self._bus.until(lambda: not self.problem, lambda: f"readiness: {self.problem}", timeout)
        return self

    def metric(self, name, **labels):
        self._bus.run(self.assemblies[0].refresh_gauges())
        samples = [sample for family in REGISTRY.collect() for sample in family.samples if sample.name == name]
        ours = [sample for sample in samples if self._bus.name in sample.labels.values()]
        return sum(sample.value for sample in ours if labels.items() <= sample.labels.items())

    def stop(self):
        self._tenant.stop.set()
        self._end()

    def kill(self):
        self._task.cancel()
        self._end()

    @contextmanager
    def cut_off(self):
        """Its writes and commits arrive only afterwards. It goes on fetching until another replica joins."""
        member, writer, *_ = self._cluster.connections[0]
        member.is_heard.clear(), writer.is_heard.clear()
        yield
        writer.is_heard.set()
        self._bus.wait(0.1)
        self._bus.run(member.come_back())

    def raise_if_crashed(self):
        if self._task.done() and not self._task.cancelled():
            self._task.result()

    def _end(self):
        self._bus.until(self._task.done)
        for connections in self._cluster.connections:
            self._bus.run(connections.member.leave())


class LogWatcher(Watcher):
    def __init__(self, bus, topic):
        super().__init__(topic, bus.until)
        self._bus = bus
        self._read = {}

    def poll(self):
        for log in self._bus.kafka.topics[self.topic].partitions if self.topic in self._bus.kafka.topics else ():
            new, self._read[id(log)] = log[self._read.get(id(log), 0) :], len(log)
            self.records += [
                Seen(each.key, each.value, dict(each.headers), each.partition, each.timestamp) for each in new
            ]
        return self.records

    def to_the_end(self):
        self._bus.wait(1)  # for what is on its way
        return self.poll()


def _encoded(text):
    return text.encode() if isinstance(text, str) else text
