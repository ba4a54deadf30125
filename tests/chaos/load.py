"""Steady load from librdkafka, and a note of every request that Kafka acknowledged."""

import json
import threading
import time
from functools import partial

from confluent_kafka import Producer

STRIDE = 10  # between the rows of two requests, so that a stage's sum never looks like another's
KEYS = 5000
EVENT_KEYS = 101  # few, so that events with one key are often close together
CANCELLED = range(7, 200_000, 50)  # the requests that a cancel may be for


def row_of(number):
    return number * STRIDE


def key_of(number):
    return b"k%d" % (number % KEYS)


def is_flagged(number):
    return number % 3 == 0


def is_poison(row):
    return row % (1009 * STRIDE) == 0


class Load:
    more_headers = ()

    def __init__(self, settings, topic, rate):
        self.topic = topic
        self.sent = 0
        self.acknowledged = {}  # each request's number, with its partition, in which the numbers rise
        self._rate = rate
        self._producer = Producer(
            settings
            | {"enable.idempotence": True, "linger.ms": 20, "topic.metadata.refresh.interval.ms": 3000}
            | {"queue.buffering.max.messages": 1_000_000, "reconnect.backoff.max.ms": 1000}
        )
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stop.set()
        self._thread.join()
        self._producer.flush(120)

    def _run(self):
        began = time.monotonic()
        while not self._stop.wait(0.05):
            for number in range(self.sent, int((time.monotonic() - began) * self._rate)):
                self._producer.produce(
                    self._topic_for(number),
                    *self._record(number),
                    headers=[("inferbus-id", b"%d" % number), *self.more_headers],
                    on_delivery=partial(self._delivered, number),
                )
                self.sent += 1
            self._producer.poll(0)

    def _topic_for(self, number):
        return self.topic

    def _record(self, number):
        return b'{"instances":[%d]}' % row_of(number), key_of(number)

    def _delivered(self, number, error, message):
        if not error:
            self.acknowledged[number] = message.partition()


class EventLoad(Load):
    def _record(self, number):
        event = {"instances": [row_of(number)], "flagged": is_flagged(number)}
        return json.dumps(event).encode(), key_of(number % EVENT_KEYS)


class QueuedLoad(Load):
    """A key keeps to one queue, within which order holds."""

    def _topic_for(self, number):
        return self.topic + ".bulk" * (number % 2)
