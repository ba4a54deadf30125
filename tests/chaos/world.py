"""Everything that runs: the model, the forwarder's replicas and the pipeline's stages."""

import json
import re
import sys
import tempfile
import threading
import time
import urllib.request
from collections import defaultdict
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import psutil
from confluent_kafka import Consumer, KafkaException, TopicPartition
from confluent_kafka.admin import AclBinding, AclBindingFilter, NewPartitions, NewTopic

from inferbus.control.state import message_for
from inferbus.runtime.processes import Child, free_port
from tests.chaos.link import Link
from tests.chaos.tables import MAPPING, SOURCE, settings_for
from tests.support.bus import Bus
from tests.support.service import INFERBUS
from tests.support.waiting import wait_for

FORWARDER = "forwarder", "single"
STAGES = ("stage", "chain", "first"), ("stage", "chain", "second")
OTHERS = [("forwarder", "enricher"), ("forwarder", "mixed"), ("stage", "fan", "look"), ("stage", "fan", "items")]
# The last release does not keep a table right, so an upgrade runs without these.
TABLES = [("forwarder", "table"), ("stage", "tables", "once"), ("stage", "tables", "twice")]
TABLE_READS = [
    *((f"inferbus.{name}", topic) for name in ("table", "tables") for topic in (SOURCE, f"inferbus.{name}.requests")),
    ("inferbus.tables.stage.twice", "inferbus.tables.stage.twice"),
]
TALKER, TALKER_READS = ("forwarder", "talker"), ("inferbus.talker", "inferbus.talker.requests")  # nor does it stream
GATEWAY, WORKER = ("gateway", "--port=0"), ("batch-worker", "--http-port=0")
BATCHES = [("forwarder", "jobs"), GATEWAY, WORKER, WORKER]  # nor has it jobs
READS = [
    ("inferbus.enricher", "orders"),
    ("inferbus.fan", "inferbus.fan.requests"),
    ("inferbus.fan.stage.items", "inferbus.fan.stage.items"),
    *(
        (group, topic)
        for group in ("inferbus.mixed", "inferbus.mixed.shadow.copy")
        for topic in ("inferbus.mixed.requests", "inferbus.mixed.requests.bulk")
    ),
    ("inferbus.single", "inferbus.single.requests"),
    ("inferbus.chain", "inferbus.chain.requests"),
    ("inferbus.chain.stage.second", "inferbus.chain.stage.second"),
]
# Only some outcomes go through the first topic, so the others could overtake them on the way to the second.
EVENTS = {
    "source": {"topic": "orders"},
    "input": "{instances: request.instances}",
    "results": "failures",
    "emit": [
        {"topic": "orders.flagged", "when": "request.flagged", "value": "request"},
        {
            "topic": "orders.scored",
            "status": ["ok", "error"],
            "value": "{id: headers.\"inferbus-id\", status: error && 'error' || 'ok', output: output}",
        },
    ],
}
COMPACTED = {"cleanup.policy": "compact", "segment.ms": "20000", "min.cleanable.dirty.ratio": "0.01"}
QUEUES = {"bulk": {"priority": -1, "max_calls": "50%"}}
FAN_OUT = [
    {"name": "look", "parallel": [{"name": "left"}, {"name": "right"}, {"name": "spare", "optional": True}]},
    {
        "name": "items",
        "each": "[left.predictions[0], request.instances[0], right.predictions[0]]",
        "input": "{instances: [item]}",
        "output": "items[].predictions[]",
    },
]


class World:
    def __init__(self, cluster, folder, delivery, replicas, release=None):
        """With `release`, the command of an earlier release, the services start out as that."""
        self.cluster = cluster
        self.bus = Bus(cluster.bootstrap, "single", folder, {"reconnect.backoff.max.ms": 1000})
        self.services = {}  # each running one, with its command
        self.crashes = []
        self.release = release
        self.resident = defaultdict(list)  # for each process: when, and how many MB
        self._wanted = [FORWARDER] * replicas + list(STAGES) + OTHERS + ([] if release else [*TABLES, TALKER, *BATCHES])
        self._reads = READS + ([] if release else [*TABLE_READS, TALKER_READS])
        self._port, self._model = free_port(), None
        self.model_link = Link(self._port)
        self._stop = threading.Event()
        step = {"url": f"http://127.0.0.1:{self.model_link.port}", "protocol": "v1", "delivery": delivery}
        step |= {"ordering": "key", "concurrency": 8, "max_batch": 64, "timeout": "3s", "drain_timeout": "4s"}
        step |= {"http_port": 0}
        config = {
            "kafka": cluster.for_services,
            "models": {"single": step},
            "pipelines": {"chain": {"stages": [step | {"name": name} for *_, name in STAGES]}},
        }
        spare = {"url": f"http://127.0.0.1:{self._port}", "fallback": True}  # which is never cut off
        variants = {"canary": {"share": "30%"}, "copy": {"shadow": "100%"}, "spare": spare}
        queues = {"bulk": {"priority": -1}} if release else QUEUES  # which has no `max_calls`
        config["models"] |= {"enricher": step | EVENTS, "mixed": step | {"queues": queues, "variants": variants}}
        config["pipelines"] |= {"fan": {"stages": [step | stage for stage in FAN_OUT]}}
        plain = {name: value for name, value in step.items() if name != "ordering"} | MAPPING
        twice = {"name": "twice", "when": "request.twice", "protocol": "openai", "input": None, "output": None}
        twice["prompt"] = {"user": "{{ once }}", "schema": {"type": "integer"}}
        if not release:
            config["models"]["talker"] = step | {"protocol": "openai", "concurrency": 32}
            config["models"]["jobs"] = step | {"protocol": "openai", "requests_per_minute": 6000}
            config["batches"] = {"folder": str(folder / "files")}
            config["models"]["table"] = plain | settings_for("table") | {"requests_per_minute": 6000}
            stages = [plain | {"name": "once"}, plain | twice]
            config["pipelines"]["tables"] = {"stages": stages} | settings_for("tables")
        (folder / "inferbus.yaml").write_text(json.dumps(config))
        del self.bus.env["INFERBUS_BOOTSTRAP"]
        self.bus.env |= {
            "INFERBUS_KAFKA__PARTITIONS": "3",
            "INFERBUS_KAFKA__SESSION_TIMEOUT": "4s",
            "INFERBUS_KAFKA__COMMIT_INTERVAL": "250ms",
            "INFERBUS_KAFKA__CONNECT_TIMEOUT": "2m",
        }

    def __enter__(self):
        self.start_model()
        self._ask(lambda admin: admin.create_topics([NewTopic("orders", 3), NewTopic(SOURCE, 3, config=COMPACTED)]))
        for command in self._wanted:
            self.start(command, self.release)
        for service in self.services:
            service.wait_ready()
        threading.Thread(target=self._weigh, daemon=True).start()
        return self

    def __exit__(self, *_):
        self._stop.set()
        self.kill_model()
        for service in self.bus.services:
            service.kill()

    def start(self, command, program=None):
        disk = tempfile.mkdtemp(prefix="disk-", dir=self.bus.folder) if command == WORKER else None
        service = self.bus.launch([*(program or INFERBUS), *command], disk and {"TMPDIR": disk, "HOME": disk})
        service.disk = disk
        self.services[service] = command
        return service

    def running(self, command):
        return [service for service, each in self.services.copy().items() if each == command]

    def gateway_url(self):
        found = (re.search(r"health are at (\S+)", service.log) for service in self.running(GATEWAY))
        return next((each[1] for each in found if each), None)

    def stop(self, service):
        """Gives its command."""
        service.wait_for_log("health are at")
        if service.stop() != 0:
            self.crashes.append(service.log[-2000:])
        return self.services.pop(service)

    def note_crashes(self):
        """No fault gives a service the right to end by itself."""
        for service in [service for service in self.services if service.process.poll() is not None]:
            self.crashes.append(service.log[-2000:])
            self.start(self.services.pop(service))

    def start_model(self):
        self._model = Child([sys.executable, "-m", "tests.chaos.model", str(self._port)], cwd=Path(__file__).parents[2])
        wait_for(lambda: self.set_mood("well"))

    def kill_model(self):
        self._model.process.kill()
        self._model.stop(0)

    def set_mood(self, mood):
        with suppress(OSError), urllib.request.urlopen(f"http://127.0.0.1:{self._port}/mood/{mood}", timeout=30):
            return True

    def command(self, name, entry):
        message = message_for(f"inferbus.{name}.control", entry)
        self.bus.producer.produce(message.topic, message.value, message.key)
        self.bus.flush()

    def replay(self):
        """Says whether both commands got through, which they may not while Kafka recovers from a fault."""
        commands = [self.bus.start("replay", name) for name in ("table", "tables")]
        return [command.process.wait(300) for command in commands] == [0, 0]

    def rescore(self):
        """A command is refused while an earlier rescore runs."""
        for command in [self.bus.start("rescore", name) for name in ("table", "tables")]:
            command.process.wait(300)

    def is_rescoring(self):
        statuses = json.loads(self.bus.run("status", "table", "tables", "--json").stdout)
        return any((each["rescore"] or {}).get("state") == "running" for each in statuses)

    def add_partition(self, topic):
        self._ask(lambda admin: admin.create_partitions([NewPartitions(topic, len(self._partitions(topic)) + 1)]))

    @contextmanager
    def only_described(self, topic):
        """Once a topic has an ACL, the services have only the right that it gives."""
        right = "topic", topic, "literal", "User:service", "*", "describe", "allow"
        self._ask(lambda admin: admin.create_acls([AclBinding(*right)]))
        yield
        self._ask(lambda admin: admin.delete_acls([AclBindingFilter(*right)]))

    def wait_until_replicated(self):
        """Before the next broker dies. With two behind, Kafka itself may lose what it acknowledged."""

        def in_sync():
            with suppress(KafkaException):
                topics = self.bus.admin.list_topics(timeout=5).topics.values()
                time.sleep(0.2)
                return all(len(each.isrs) == 3 for topic in topics for each in topic.partitions.values())

        wait_for(in_sync, "every replica to be in sync", 180)

    def is_drained(self):
        """Whether every group has committed its topic's end, so that no repeat is still to come."""
        try:
            return all(self._has_no_lag(group, topic) for group, topic in self._reads)
        except KafkaException:
            return False

    def _has_no_lag(self, group, topic):
        settings = {"group.id": group, "enable.auto.commit": False, "isolation.level": "read_uncommitted"}
        with closing(Consumer(self.bus.settings | settings)) as consumer:
            commits = consumer.committed([TopicPartition(topic, number) for number in self._partitions(topic)], 10)
            return all(max(at.offset, 0) >= consumer.get_watermark_offsets(at, 10)[1] for at in commits)

    def _partitions(self, topic):
        return self.bus.admin.list_topics(topic, timeout=30).topics[topic].partitions

    def _ask(self, request):
        def attempt():
            with suppress(KafkaException, TimeoutError):
                return [answer.result(30) for answer in request(self.bus.admin).values()]

        return wait_for(attempt, "the cluster to answer", 180)

    def _weigh(self):
        while not self._stop.wait(1):
            for service in list(self.services):
                with suppress(psutil.Error):
                    megabytes = psutil.Process(service.process.pid).memory_info().rss / 1e6
                    self.resident[service].append((time.monotonic(), megabytes))
