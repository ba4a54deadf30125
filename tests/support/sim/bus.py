"""Real engines in this process, on a fake clock, between doubles of Kafka and of the model.

Time passes only inside `until` and `wait`, and inside what calls them.
"""

import asyncio
import secrets
import time
from contextlib import contextmanager
from functools import cached_property

from inferbus.config import load_config
from inferbus.config.load import Override
from inferbus.config.steps import forwarder_step, stage_step
from inferbus.control.state import ControlState, message_for
from inferbus.kafka.records import Message, TopicPartition
from inferbus.protocols import model_of
from inferbus.service.control import Control
from inferbus.service.wiring import Assembly, shadows_parts, step_parts
from inferbus.telemetry.metrics import REGISTRY
from inferbus_schemas.control import Cancel, Pause
from inferbus_stage import reports
from inferbus_stage.service import make_stage
from tests.support.sim.kafka import FakeKafka
from tests.support.topics import Seen, Watcher, as_bytes, headers_with_id


class SimulatedBus:
    def __init__(self, loop, name, caplog):
        self.name = name
        self.kafka = FakeKafka()
        self.create = self.kafka.create
        self.requests = self.topic("requests")
        self.run = loop.run_until_complete
        self._loop, self._caplog = loop, caplog
        self._services = []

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
        return LogWatcher(self, topic)

    def send(self, value, id=None, *, headers=(), topic=None, key=None, partition=None, timestamp=None):
        self.create(topic := topic or self.requests)
        key, named = _encoded(key), [(name, _encoded(text)) for name, text in headers_with_id(id, headers)]
        at = self.kafka.partition_of(Message(topic, key, None, [], partition))
        self.kafka.append(at, key, as_bytes(value), named, timestamp)

    def send_all(self, values, **options):
        for id, value in values.items():
            self.send(value, id, **options)

    def committed(self):
        return self.kafka.groups[f"inferbus.{self.name}"].commits.get(TopicPartition(self.requests, 0), (-1, ""))

    def forwarder(self, model, /, protocol="v1", **settings):
        """`retry__attempts=2` sets `retry.attempts`. A variant names its model as `double`."""
        variants = settings.get("variants", {})
        models = {self.name: model} | {f"{self.name}/{name}": own["double"] for name, own in variants.items()}
        if variants:
            settings["variants"] = {
                name: {k: v for k, v in own.items() if k != "double"} for name, own in variants.items()
            }
        config = self._config("models", {"url": model.url, "protocol": protocol} | settings)
        step = forwarder_step(config, self.name)
        protocols = {name: models[name].behind(self.name, each) for name, each in step.models.items()}
        return self._serve_step(step, protocols, step_parts(config, step, protocols))

    def pipeline(self, models, stages, **settings):
        """Runs every stage, branch and variant on the model of its name. `parallel` is by name too, as `stages` is."""

        def listed(links):
            return [
                {"name": name, "url": "http://model", "protocol": "v1", **own}
                | ({"parallel": listed(own["parallel"])} if "parallel" in own else {})
                for name, own in links.items()
            ]

        self._config("pipelines", {"stages": listed(stages)} | settings)
        return {name: self.stage(index, models) for index, name in enumerate(stages)}

    def stage(self, index, models):
        """Runs one more replica of that stage."""
        step, topic = stage_step(self.config, self.name, index), self.topic("latency")
        protocols = {
            name: models[name.split("/")[-1]].behind(model_of(name), settings) for name, settings in step.models.items()
        }
        stage = make_stage(self.config, self.name, index, protocols)
        service = self._serve_step(step, protocols, stage.parts)
        service.also(reports.listen(self._follow(topic), stage.pace, stage.clocks))
        service.also(reports.tell(service.connections.writer, topic, stage.pace, service.assembly.count_unread))
        return service

    def pause(self, queue=None):
        self.command(Pause(True, self.now_ms, queue=queue))

    def resume(self):
        self.create(self.topic("control"))
        self.command(*self.control().resumes(self.now_ms))

    def cancel(self, *ids, batch_id=None):
        self.command(Cancel(secrets.token_hex(), self.now_ms, [*map(str, ids)], batch_id))

    def control(self):
        (state := ControlState()).apply(self.kafka.log(TopicPartition(self.topic("control"), 0)))
        return state

    def serve(self, config, parts, obeys=True, shadows=()):
        services = [self._run(config, each) for each in (parts, *shadows)]
        if obeys:
            self.create(self.topic("control"))
            control = Control(
                config.topics(self.name), [each.assembly for each in services], services[0].connections.writer
            )
            self.start(self._obey(control)), self.start(control.report())
        services[0].shadows = services[1:]
        return services[0]

    def _serve_step(self, step, protocols, parts):
        if shadows := shadows_parts(self.config, step, protocols, parts):
            self.create(self.topic("shadow"))
        return self.serve(self.config, parts, shadows=shadows)

    def _run(self, config, parts):
        connections = self.kafka.connect(parts.group, own=parts.own_topics, in_order=parts.settings.ordering != "none")
        self.run((assembly := Assembly(config, parts, connections)).prepare())
        self._services.append(Service(self, assembly, connections))
        return self._services[-1]

    def start(self, work):
        return self._loop.create_task(work)

    def command(self, *entries):
        for message in (message_for(self.topic("control"), entry) for entry in entries):
            self.send(message.value, topic=message.topic, key=message.key)
        self.wait(0.2)

    async def _obey(self, control):
        async for records in self._follow(control.topic):
            control.hear(records)
            if control.is_awaited:
                control.caught_up()

    async def _follow(self, topic):
        log, position = self.kafka.log(TopicPartition(topic, 0)), 0
        while True:
            records, position = log[position:], len(log)
            yield records
            await asyncio.sleep(0.05)

    def _config(self, section, settings):
        given = {key: value for key, value in settings.items() if value is not None}
        overrides = [Override((section, self.name, *key.split("__")), given[key], key) for key in given]
        self.config = load_config(None, overrides)
        return self.config


class Service:
    def __init__(self, bus, assembly, connections):
        self._bus, self.assembly, self.connections = bus, assembly, connections
        self._stop = asyncio.Event()
        self._task = bus.start(assembly.run(self._stop))
        self._others = []

    def also(self, work):
        self._others.append(self._bus.start(work))

    @property
    def problem(self):
        """What `/readyz` would say."""
        return self.assembly.why_not_ready()

    def wait_ready(self, timeout=60):
        self._bus.until(lambda: not self.problem, lambda: f"readiness: {self.problem}", timeout)
        return self

    def metric(self, name, **labels):
        self._bus.run(self.assembly.refresh_gauges())
        samples = [sample for family in REGISTRY.collect() for sample in family.samples if sample.name == name]
        ours = [sample for sample in samples if self._bus.name in sample.labels.values()]
        return sum(sample.value for sample in ours if labels.items() <= sample.labels.items())

    def stop(self):
        self._stop.set()
        self._end()

    def kill(self):
        self._task.cancel()
        self._end()

    @contextmanager
    def cut_off(self):
        """Its writes and commits arrive only afterwards. It goes on fetching until another replica joins."""
        member, writer = self.connections.member, self.connections.writer
        member.is_heard.clear(), writer.is_heard.clear()
        yield
        writer.is_heard.set()
        self._bus.wait(0.1)
        self._bus.run(member.come_back())

    def raise_if_crashed(self):
        for task in (self._task, *self._others):
            if task.done() and not task.cancelled():
                task.result()

    def _end(self):
        for task in self._others:
            task.cancel()
        self._bus.until(self._task.done)
        self._bus.run(self.connections.member.leave())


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
