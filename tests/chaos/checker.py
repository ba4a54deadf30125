"""Reads the topics with librdkafka, and says which promises were broken. It shares no code with inferbus."""

import json
import time
from collections import Counter

from confluent_kafka import OFFSET_BEGINNING, Consumer, TopicPartition

from tests.chaos.load import CANCELLED, EVENT_KEYS, STRIDE, is_flagged, is_poison, key_of, row_of


class Checker:
    """For one model, or one pipeline of `stages` stages that each add one. Both keep key order."""

    def __init__(self, settings, name, acknowledged, *, stages=1, exactly_once):
        self._settings = settings
        self._results, self._dead_letters = f"inferbus.{name}.results", f"inferbus.{name}.dead-letter"
        self._inputs, self._others = [f"inferbus.{name}.requests"], []
        self._acknowledged = acknowledged
        self._stages = stages
        self._exactly_once = exactly_once
        self.outcomes, self.letters, self.errors = Counter(), Counter(), Counter()
        self.copies = Counter()  # an idempotent producer writes a record again if it has to start a new epoch
        self._wrong, self._out_of_order = [], []
        self._latest = {}

    def read(self, patience, is_drained=lambda: True):
        """Until every request has an outcome and the topics are at their ends, or nothing comes for `patience`."""
        consumer = Consumer(self._settings | {"group.id": "checker", "enable.auto.commit": False})
        topics = consumer.list_topics(timeout=60).topics
        partitions = [
            TopicPartition(topic, number, OFFSET_BEGINNING)
            for topic in (*self._inputs, self._results, self._dead_letters, *self._others)
            for number in topics[topic].partitions
        ]
        consumer.assign(partitions)
        heard_at = time.monotonic()
        while time.monotonic() - heard_at < patience:
            if messages := [message for message in consumer.consume(10_000, 1) if not message.error()]:
                heard_at = time.monotonic()
                for message in messages:
                    self.see(message)
            elif not self.lost and is_drained() and time.monotonic() - heard_at > 2:
                break
        consumer.close()
        return self

    def _number_of(self, message):
        return int(dict(message.headers())["inferbus-id"])

    def _key_of(self, number):
        return key_of(number)

    def _output_for(self, row):
        return {"predictions": [row + self._stages]}

    def _output_in(self, result):
        return result["output"]

    def see(self, message):
        number = self._number_of(message)
        if message.topic() == self._dead_letters:
            self.letters[number] += 1
            return
        if message.topic() in self._inputs:
            self.copies[number] += 1
            return
        result = json.loads(message.value())
        self.outcomes[number] += 1
        ok = result["status"] == "ok"
        self.errors[number] += not ok
        expected = self._output_for(row_of(number)) if ok and not is_poison(row_of(number)) else None
        if (result["id"], message.key(), self._output_in(result)) != (str(number), self._key_of(number), expected):
            self._wrong.append(number)
        # A repeat comes late by its nature, and an error leaves a pipeline early.
        if self.outcomes[number] == 1 and number in self._acknowledged and (ok or self._stages == 1):
            lane = message.key(), self._acknowledged[number]
            if number < self._latest.get(lane, -1):
                self._out_of_order.append(number)
            self._latest[lane] = number

    @property
    def lost(self):
        return sorted(self._acknowledged.keys() - self.outcomes.keys())

    @property
    def repeated(self):
        return [number for number, count in self.outcomes.items() if count > max(1, self.copies[number])]

    def broken_promises(self):
        """Each with the requests that show it."""
        failed = +self.errors
        found = {
            "lost": self.lost,
            "not its request's outcome": self._wrong,
            "out of key order": self._out_of_order,
            "an error with no dead letter": sorted(failed.keys() - self.letters.keys()),
        }
        if self._exactly_once:
            found["repeated"] = self.repeated
            found["a dead letter too many"] = sorted(self.letters - failed)
        return {promise: numbers for promise, numbers in found.items() if numbers}


class FanChecker(Checker):
    """The last stage's items are one branch's answer, the request's own row, and the other branch's answer."""

    def _output_for(self, row):
        return [row + 2, row + 1, row + 2]


class MixedChecker(Checker):
    """Some requests may be cancelled. Every variant gives the same answers, and the shadow gets every request."""

    def __init__(self, settings, acknowledged, *, exactly_once):
        super().__init__(settings, "mixed", acknowledged, exactly_once=exactly_once)
        self._others, self._shadow = ["inferbus.mixed.shadow"], Checker(settings, "", acknowledged, exactly_once=False)
        self._inputs.append("inferbus.mixed.requests.bulk")
        self._shadow.copies = self.copies
        self.cancelled, self.variants = Counter(), Counter()

    def see(self, message):
        if message.topic() in self._others:
            self._shadow.see(message)
            return
        super().see(message)
        if message.topic() == self._results:
            result, number = json.loads(message.value()), self._number_of(message)
            self.variants[result.get("variant")] += result["status"] == "ok"
            if result["status"] == "dropped":
                self.errors[number] -= 1
                self.cancelled[number] += 1

    @property
    def lost(self):
        return super().lost or self._shadow.lost

    def broken_promises(self):
        found = {
            "dropped, but not cancelled": [number for number in self.cancelled if number not in CANCELLED],
            "not its request's shadow outcome": self._shadow._wrong,
            "a shadow outcome too many": self._shadow.repeated if self._exactly_once else [],
        }
        return super().broken_promises() | {promise: numbers for promise, numbers in found.items() if numbers}


class EventChecker(Checker):
    """Holds the records on `orders.scored` to the promises of results, and wants each flagged event on its topic."""

    def __init__(self, settings, acknowledged, *, exactly_once):
        super().__init__(settings, "enricher", acknowledged, exactly_once=exactly_once)
        self._results, self._others, self._flagged = "orders.scored", ["orders.flagged"], Counter()
        self._inputs = ["orders"]

    def _number_of(self, message):
        value = json.loads(message.value())
        return int(value["id"]) if message.topic() == self._results else value["instances"][0] // STRIDE

    def _key_of(self, number):
        return key_of(number % EVENT_KEYS)

    def see(self, message):
        if message.topic() in self._others:
            self._flagged[self._number_of(message)] += 1
        else:
            super().see(message)

    def broken_promises(self):
        owed = Counter(number for number in (self.outcomes - self.errors).elements() if is_flagged(number))
        found = {"a record that was not emitted": sorted(owed.keys() - self._flagged.keys())}
        if self._exactly_once:
            found["an emitted record too many"] = sorted(self._flagged - owed)
        return super().broken_promises() | {promise: numbers for promise, numbers in found.items() if numbers}
