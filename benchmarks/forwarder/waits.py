"""How long things take: a round trip at light load, and starting."""

import subprocess
import time
from functools import partial
from statistics import quantiles
from typing import NamedTuple

from confluent_kafka import Consumer, Producer, TopicPartition

from benchmarks.forwarder.cost import loop
from benchmarks.forwarder.report import Score, in_turn, ratios
from benchmarks.rig import INFERBUS, REQUEST, Command, Rig, median_and_spread, new_key_and_id, print_table


class Trips(NamedTuple):
    p50: float
    p99: float


def round_trip(rig: Rig, runs: int) -> list[Score]:
    url = rig.instant_model(rows=1)

    def trips(command: partial[Command]) -> Trips:
        topic, (name, results) = rig.backlog(0), rig.result_topic()
        producer = Producer({**rig.settings, "linger.ms": 0, "socket.nagle.disable": True})
        consumer = Consumer({**rig.settings, "group.id": "trips", "socket.nagle.disable": True})
        consumer.assign([TopicPartition(results, 0, 0)])
        took = []
        with rig.running(command(topic, url)(name, results)):
            for _ in range(1100):
                time.sleep(0.004)
                (key, headers), sent = new_key_and_id(), time.perf_counter()
                producer.produce(topic, REQUEST, key, headers={**headers})
                if not consumer.poll(60):
                    raise TimeoutError("a request got no result")
                took.append((time.perf_counter() - sent) * 1000)
        consumer.close()
        percentiles = quantiles(took[100:], n=100)
        return Trips(percentiles[49], percentiles[98])

    commands = {"floor": partial(loop, rig, "floor", calls=64, size=1), "inferbus": partial(rig.forwarder)}
    measured = in_turn({name: partial(trips, command) for name, command in commands.items()}, runs)
    rows = [
        (name, *(median_and_spread(column, 2) for column in zip(*each, strict=True))) for name, each in measured.items()
    ]
    print_table(("round trip, one at a time", "p50 ms", "p99 ms"), rows)
    floor, ours = measured.values()
    return [
        Score("round trip p50 against the floor", ratios(ours, floor, "p50"), 1, True),
        Score("round trip p99 against the floor", ratios(ours, floor, "p99"), 2, True),
    ]


def start(rig: Rig, runs: int) -> list[Score]:
    command = rig.forwarder(rig.backlog(1), rig.instant_model(rows=1))

    def first_result() -> float:
        name, results = rig.result_topic()
        started = time.monotonic()
        with rig.running(command(name, results)):
            while not rig.written(results):
                time.sleep(0.01)
            return time.monotonic() - started

    def print_help() -> float:
        started = time.monotonic()
        subprocess.run([*INFERBUS, "--help"], stdout=subprocess.DEVNULL, check=True)
        return time.monotonic() - started

    first_result()  # the broker's first group, and Python's first compiling
    results, helps = in_turn({"result": first_result, "help": print_help}, runs).values()
    return [Score("start to first result", results, 1.5, True, " s"), Score("inferbus --help", helps, 0.3, True, " s")]
