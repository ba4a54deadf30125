"""Priorities, weights and a fallback, in front of models that take a set time."""

import json
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from random import Random
from statistics import quantiles
from typing import Any, NamedTuple

from confluent_kafka import Consumer, Producer, TopicPartition

from benchmarks.forwarder.report import Score, in_turn, ratios
from benchmarks.rig import REQUEST, Rig, median_and_spread, print_table, wait_until

URGENT_RATE, SECONDS = 20, 15


class Spell(NamedTuple):
    p99: float  # of the urgent requests' round trips
    rate: float  # of the backlog


def priorities(rig: Rig, runs: int) -> list[Score]:
    url, full, empty = rig.timed_model(20), rig.backlog(1_000_000), rig.backlog(0)

    def spell(backlog: str, *, has_queues: bool) -> Spell:
        (name, results), replies = rig.result_topic(), f"{rig.new_name()}.replies"
        requests = f"{name}.requests"
        rig.create([urgent := f"{requests}.urgent", replies])
        # The backlog is a source, so that every run can read the same one.
        flags = [f"--source={backlog}", f"--set=allow.reply_topics=[{replies}]"]
        flags += ["--set=queues.urgent.priority=1"] * has_queues
        with rig.running(rig.forwarder(requests, url, *flags)(name, results)):
            wait_until(lambda: backlog == empty or rig.written(results) > 2000)
            trips = _round_trips(rig, urgent, replies)
            if has_queues:
                next(trips)
            began, before, took = time.monotonic(), rig.written(results), []
            while time.monotonic() < began + SECONDS:
                took.append(next(trips) if has_queues else 0)
                time.sleep(max(0, began + len(took) / URGENT_RATE - time.monotonic()))
            return Spell(quantiles(took, n=100)[98], (rig.written(results) - before) / (time.monotonic() - began))

    workers = {
        "urgent requests alone": partial(spell, empty, has_queues=True),
        "the backlog alone, with no queues": partial(spell, full, has_queues=False),
        "both": partial(spell, full, has_queues=True),
    }
    measured = in_turn(workers, runs)
    rows = [(name, *map(median_and_spread, zip(*each, strict=True))) for name, each in measured.items()]
    print_table(("a model of 20 ms", "urgent p99 ms", "backlog, requests a second"), rows)
    idle, alone, both = measured.values()
    delays = [busy.p99 - quiet.p99 for busy, quiet in zip(both, idle, strict=True)]
    return [
        Score("urgent p99 behind a million, over an idle service's", delays, 60, True, " ms"),
        Score("that backlog's rate, against alone", ratios(both, alone, "rate"), 0.95, False),
    ]


def weights(rig: Rig, runs: int) -> list[Score]:
    url, topic = rig.timed_model(20), rig.backlog(20_000)
    rig.create([f"{topic}.heavy"])
    rig.fill(f"{topic}.heavy", 20_000, headers={"inferbus-id": "heavy"})

    def ratio() -> float:
        name, results = rig.result_topic()
        with rig.running(rig.forwarder(topic, url, "--set=queues.heavy.weight=3")(name, results)):
            is_heavy = Counter(result["id"] == "heavy" for result in _first_results(rig, results, 5000)[1000:])
        return is_heavy[True] / is_heavy[False]

    found = [ratio() for _ in range(runs)]
    print_table(("weights", "requests served"), [("3 and 1", f"{median_and_spread(found, 2)} to 1")])
    return [Score("weights of 3 and 1, off 3:1 by", [abs(each / 3 - 1) * 100 for each in found], 10, True, "%")]


def fallback(rig: Rig, runs: int) -> list[Score]:
    main, small, deadline_ms = rig.timed_model(100), rig.timed_model(10), 1000
    flags = f"--deadline={deadline_ms}ms", f'--set=variants.small={{url: "{small}", fallback: true}}'
    capacity = 16 / 0.1

    def overload() -> tuple[float, float]:
        topic, (name, results), dice = rig.backlog(1), rig.result_topic(), Random(1)
        producer, count = Producer({**rig.settings, "linger.ms": 1}), round(3 * capacity * SECONDS)
        with rig.running(rig.forwarder(topic, main, *flags)(name, results)):
            wait_until(lambda: rig.written(results))
            at = time.monotonic()
            for _ in range(count):
                time.sleep(max(0, (at := at + dice.expovariate(3 * capacity)) - time.monotonic()))
                producer.produce(topic, REQUEST)
            found = _first_results(rig, results, count + 1)[1:]
        on_time = [
            each for each in found if not each["error"] and each["finished_ms"] <= each["arrival_ms"] + deadline_ms
        ]
        first_ms, last_ms = (pick(each["arrival_ms"] for each in found) for pick in (min, max))
        by_main = sum(each["variant"] == "main" and each["finished_ms"] <= last_ms for each in on_time)
        return len(on_time) / count * 100, by_main / (last_ms - first_ms) * 1000 / capacity * 100

    on_time, main_busy = zip(*(overload() for _ in range(runs)), strict=True)
    return [
        Score("on time at 3× with a fallback", on_time, 99, False, "%"),
        Score("main's capacity in use then", main_busy, 90, False, "%"),
    ]


def _round_trips(rig: Rig, topic: str, replies: str) -> Iterator[float]:
    producer = Producer({**rig.settings, "linger.ms": 0, "socket.nagle.disable": True})
    with closing(Consumer({**rig.settings, "group.id": "trips", "socket.nagle.disable": True})) as consumer:
        consumer.assign([TopicPartition(replies, 0, 0)])
        while True:
            sent = time.perf_counter()
            producer.produce(topic, REQUEST, headers={"inferbus-reply-to": replies})
            if not consumer.poll(60):
                raise TimeoutError("a request got no result")
            yield (time.perf_counter() - sent) * 1000


def _first_results(rig: Rig, topic: str, count: int) -> list[Any]:
    wait_until(lambda: rig.written(topic) >= count)
    with closing(Consumer({**rig.settings, "group.id": "results"})) as consumer:
        consumer.assign([TopicPartition(topic, 0, 0)])
        return [json.loads(message.value() or b"") for message in consumer.consume(count, 60)]
