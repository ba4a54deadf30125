"""`make chaos`. The exit status is 1 if a promise was broken, and the logs are then kept."""

import argparse
import shutil
import sys
import tempfile
from pathlib import Path
from random import Random

from tests.chaos.cluster import Cluster
from tests.chaos.faults import schedule
from tests.chaos.run import run

MOST_GROWTH = 1.15  # from a process's first half to its last quarter

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--delivery", choices=["at-least-once", "exactly-once"], required=True)
parser.add_argument("--requests", type=int, default=1_000_000)
parser.add_argument("--faults", type=int, default=100)
parser.add_argument("--rate", type=int, default=1600, help="requests a second")
parser.add_argument("--seed", type=int, default=1)
given = parser.parse_args()

dice, folder = Random(given.seed), Path(tempfile.mkdtemp(prefix="inferbus-chaos-"))
print(f"The logs are in {folder}.")
with Cluster(folder) as cluster:
    faults = schedule(given.faults, dice)
    report = run(cluster, folder, given.delivery, faults, dice, requests=given.requests, rate=given.rate)

weights = [[megabytes for _, megabytes in samples] for samples in report.resident.values()]
survivor = max(weights, key=len)
quarters = [max(survivor[len(survivor) * n // 4 : len(survivor) * (n + 1) // 4]) for n in range(4)]
grew = quarters[3] > MOST_GROWTH * max(quarters[:2])
print(f"{given.delivery}: {report.acknowledged:,} requests acknowledged, {len(faults)} faults")
print(f"{report.errors:,} ended as errors, {report.repeated:,} had more than one outcome")
print(f"most resident MB of the oldest process, by quarter: {', '.join(f'{each:.0f}' for each in quarters)}")
print(f"most resident MB of any process: {max(map(max, weights)):.0f}")
for promise, numbers in report.broken.items():
    print(f"BROKEN: {promise}: {len(numbers):,} requests, such as {numbers[:5]}")
for log in report.crashes:
    print(f"BROKEN: a service ended by itself:\n{log}")
if report.broken or report.crashes or grew:
    sys.exit("BROKEN: memory grew" if grew else 1)
print("No promise was broken.")
shutil.rmtree(folder)
