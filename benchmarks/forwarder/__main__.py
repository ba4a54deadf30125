"""The forwarder beside its peers, on real Kafka: `make bench`."""

import argparse

from benchmarks.forwarder import capacity, cost, events, many, mlserver, steering, tables, waits
from benchmarks.forwarder.report import print_scores
from benchmarks.rig import open_rig

PARTS = {
    part.__name__: part
    for part in (
        cost.one_a_call, cost.merged, cost.scale, cost.last_release, events.mapping, events.function,
        mlserver.scikit_learn, mlserver.images, waits.round_trip, waits.start, capacity.auto, capacity.one_partition,
        capacity.one_key, capacity.memory, steering.priorities, steering.weights, steering.fallback, many.many_models,
        tables.rescore,
    )
}  # fmt: skip

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--only", choices=PARTS, action="append")
parser.add_argument("--runs", type=int, default=5)
given = parser.parse_args()
with open_rig() as rig:
    scores = [score for part in given.only or PARTS for score in PARTS[part](rig, given.runs)]
print_scores(scores)
