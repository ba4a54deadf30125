"""One test's corner of a broker: its topics, its services and its commands."""

import asyncio
import json
import os
import subprocess
from contextlib import ExitStack
from functools import cached_property

from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.errors import CoordinatorNotAvailableError
from confluent_kafka import Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic

from tests.support.forks import can_fork, run_forked
from tests.support.service import INFERBUS, ForkedService, Service
from tests.support.topics import TopicWatcher, as_bytes, headers_with_id
from tests.support.waiting import wait_for

# Short waits, and few partitions to create.
QUICK = {
    "INFERBUS_KAFKA__PARTITIONS": "1",
    "INFERBUS_KAFKA__SESSION_TIMEOUT": "6s",
    "INFERBUS_KAFKA__COMMIT_INTERVAL": "50ms",
}


def flags(settings):
    """`retry__attempts=2` becomes `--set=retry.attempts=2`."""
    return [
        f"--set={key.replace('__', '.')}={json.dumps(value) if isinstance(value, list | dict) else value}"
        for key, value in settings.items()
    ]


class Bus:
    def __init__(self, bootstrap, name, folder, client_settings=None):
        self.bootstrap = bootstrap
        self.name = name
        self.folder = folder
        self.settings = {"bootstrap.servers": bootstrap, "log_level": 0} | (client_settings or {})
        self.env = os.environ | QUICK | {"INFERBUS_BOOTSTRAP": bootstrap}
        self.requests = self.topic("requests")
        self.services = []
        self.forks = True  # whether `start` and `run` may save the time that imports take
        self._stack = ExitStack()
        self._created = set()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._stack.close()
        for service in self.services:
            print(service.log)  # pytest shows it if the test failed

    def topic(self, kind):
        return f"inferbus.{self.name}.{kind}"

    @cached_property
    def admin(self):
        return AdminClient(self.settings)

    @cached_property
    def results(self):
        return self.watch(self.topic("results"))

    @cached_property
    def dead_letters(self):
        return self.watch(self.topic("dead-letter"))

    @cached_property
    def producer(self):
        return self.new_producer()

    def new_producer(self, **settings):
        dotted = {name.replace("_", "."): value for name, value in settings.items()}
        return Producer(self.settings | {"message.max.bytes": 50_000_000, "enable.idempotence": True} | dotted)

    def watch(self, topic):
        watcher = TopicWatcher(self.settings, topic, self._check_services)
        self._stack.callback(watcher.close)
        return watcher

    def _check_services(self):
        """Saves waiting for records that can no longer come."""
        for service in self.services:
            assert service.process.poll() != 1 or "Traceback" not in service.log, service.log

    def exists(self, topic):
        return bool(self.admin.list_topics(topic, timeout=30).topics[topic].partitions)

    def create(self, topic, partitions=1, **config):
        dotted = {name.replace("_", "."): str(value) for name, value in config.items()}
        error = self.admin.create_topics([NewTopic(topic, partitions, config=dotted)])[topic].exception()
        assert not error or "ALREADY_EXISTS" in str(error), error
        wait_for(lambda: self.exists(topic), topic)
        self._created.add(topic)

    def delete(self, *topics):
        for answer in self.admin.delete_topics(list(topics)).values():
            answer.result(30)

    def delete_records(self, before):
        for answer in self.admin.delete_records([TopicPartition(self.requests, 0, before)]).values():
            answer.result(30)

    def queue(self, value, id=None, *, headers=(), topic=None, producer=None, **options):
        """Like `send`, but only `flush` waits for the broker."""
        topic = topic or self.requests
        if topic not in self._created:
            self.create(topic)
        (producer or self.producer).produce(topic, as_bytes(value), headers=headers_with_id(id, headers), **options)

    def flush(self):
        assert self.producer.flush(60) == 0

    def send(self, value, id=None, **options):
        self.queue(value, id, **options)
        self.flush()

    def send_all(self, values, **options):
        """Takes a dict of values by id."""
        for id, value in values.items():
            self.queue(value, id, **options)
        self.flush()

    def committed(self):
        """The offset and metadata of partition 0. librdkafka's binding can add stray bytes to metadata."""

        async def read():
            admin = AIOKafkaAdminClient(bootstrap_servers=self.bootstrap)
            await admin.start()
            try:
                return await admin.list_consumer_group_offsets(f"inferbus.{self.name}")
            except CoordinatorNotAvailableError:  # before the broker's first group
                return {}
            finally:
                await admin.close()

        return tuple(asyncio.run(read()).get((self.requests, 0), (-1, "")))

    def start(self, *arguments, env=None):
        if self.forks and can_fork(self.env | (env or {})):
            return self.launch(arguments, env, ForkedService)
        return self.launch([*INFERBUS, *map(str, arguments)], env)

    def launch(self, command, env=None, kind=Service):
        log = self.folder / f"service-{len(self.services)}.log"
        service = kind(command, log, env=self.env | (env or {}), cwd=self.folder)
        self.services.append(service)
        self._stack.callback(service.kill)
        return service

    def forwarder(self, url, protocol="v1", env=None, **settings):
        arguments = f"--url={url}", f"--protocol={protocol}", "--http-port=0"
        return self.start("forwarder", self.name, *arguments, *flags({"retry__backoff": "10ms"} | settings), env=env)

    def run(self, *arguments, status=0, input=None, env=None):
        options = {"env": self.env | (env or {}), "cwd": self.folder, "timeout": 120}
        if self.forks and can_fork(options["env"]) and input is None:
            done = run_forked(arguments, **options)
        else:
            command = [*INFERBUS, *map(str, arguments)]
            done = subprocess.run(command, input=input, capture_output=True, text=True, **options)
        assert done.returncode == status, done.stdout + done.stderr
        assert "Traceback" not in done.stderr
        return done
