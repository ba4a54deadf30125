"""Kafka as another program sees it. This is librdkafka, so nothing is checked with the product's own client."""

import json
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaException, TopicPartition

from tests.support.waiting import wait_for


def as_bytes(value):
    return value if isinstance(value, bytes | None) else json.dumps(value).encode()


def headers_with_id(id, headers):
    return [*([] if id is None else [("inferbus-id", str(id).encode())]), *dict(headers).items()]


def end_offset(consumer, at):
    """A partition's leader may not have heard of it yet, though its topic is listed."""

    def ask():
        with suppress(KafkaException):
            return consumer.get_watermark_offsets(at, timeout=30)

    return wait_for(ask, f"the offsets of {at.topic}")[1]


def refuse_constant(name):
    raise AssertionError(f"{name} is not strict JSON")


@dataclass
class Seen:
    key: bytes | None
    value: bytes | None
    headers: dict
    partition: int
    timestamp: int

    @cached_property
    def json(self):
        return json.loads(self.value.decode(), parse_constant=refuse_constant)

    @property
    def id(self):
        return self.headers["inferbus-id"].decode(errors="backslashreplace")


class Watcher:
    """Everything committed to a topic, from its beginning."""

    def __init__(self, topic, wait_for):
        self.topic = topic
        self.records = []
        self._wait_for = wait_for
        self.may_repeat = True

    def wait(self, count, timeout=60):
        self.may_repeat = True

        def progress():
            return f"{count} records on {self.topic}; there are {len(self.records)}"

        self._wait_for(lambda: len(self.poll()) >= count, progress, timeout)
        return self.records

    def by_id(self, count, timeout=60, *, may_repeat=False):
        """Waits for that many different ids, and gives the parsed value of each. None may have come twice.

        It reads to the topic's end. On `sim`, none may come again later either, unless the test calls `wait`.
        """
        ids = Counter()

        def has_enough():
            ids.update(record.id for record in self.poll()[ids.total() :])
            return len(ids) >= count

        self._wait_for(has_enough, lambda: f"{count} ids on {self.topic}; there are {len(ids)}", timeout)
        self.may_repeat = may_repeat
        self.refuse_repeats()
        return {record.id: record.json for record in self.records}

    def catch_up(self):
        """Reads what the topic holds already."""
        self.poll()

    def refuse_repeats(self):
        """Fails if an id has come twice, where the last `by_id` allowed no repeat."""
        if not self.may_repeat:
            self.catch_up()
            repeated = [id for id, count in Counter(record.id for record in self.records).items() if count > 1]
            assert not repeated, f"repeated on {self.topic}: {repeated}"


class TopicWatcher(Watcher):
    def __init__(self, settings, topic, check):
        super().__init__(topic, wait_for)
        self._check = check
        self._partitions = 0
        self._consumer = Consumer(
            settings | {"group.id": "unused", "enable.auto.commit": False, "fetch.wait.max.ms": 100}
        )

    def poll(self):
        """What has been fetched so far, which lags behind the topic. Wait on it; never assert on it."""
        self._check()
        if not self._partitions:
            self._partitions = len(self._consumer.list_topics(self.topic, timeout=30).topics[self.topic].partitions)
            self._consumer.assign([TopicPartition(self.topic, p, OFFSET_BEGINNING) for p in range(self._partitions)])
        while messages := self._consumer.consume(5000, 0.01):
            self.records += [
                Seen(m.key(), m.value(), dict(m.headers() or []), m.partition(), m.timestamp()[1])
                for m in messages
                if not m.error()
            ]
        return self.records

    def to_the_end(self):
        """All that the topic holds now."""
        wait_for(lambda: self.poll() is not None and self._partitions, self.topic)
        for number in range(self._partitions):
            at = TopicPartition(self.topic, number)
            end = end_offset(self._consumer, at)
            wait_for(lambda at=at, end=end: self.poll() is not None and self._position(at) >= end, "the topic's end")
        return self.records

    catch_up = to_the_end

    def close(self):
        self._consumer.close()

    def _position(self, at):
        return max(0, self._consumer.position([at])[0].offset)
