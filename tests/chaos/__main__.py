"""`make chaos`. The exit status is 1 if a promise was broken, and the logs are then kept."""

import argparse
import shutil
import sys
import tempfile
from pathlib import Path
from random import Random

from tests.chaos.cluster import Cluster
from tests.chaos.faults import UPGRADE, schedule
from tests.chaos.run import run
from tests.support.environments import released

MOST_GROWTH = 1.15  # from a process's first half to its last quarter

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--delivery", choices=["at-least-once", "exactly-once"], required=True)
parser.add_argument("--requests", type=int, default=1_000_000)
parser.add_argument("--faults", type=int, default=100)
parser.add_argument("--rate", type=int, default=1600, help="requests a second")
parser.add_argument("--seed", type=int, default=1)
parser.add_argument("--upgrade-from", metavar="COMMIT", help="roll from that release to this code and back")
given = parser.parse_args()

dice, folder = Random(given.seed), Path(tempfile.mkdtemp(prefix="inferbus-chaos-"))
print(f"The logs are in {folder}.")
release = given.upgrade_from and released(given.upgrade_from)
faults, requests = (UPGRADE, 0) if release else (schedule(given.faults, dice), given.requests)
with Cluster(folder) as cluster:
    report = run(cluster, folder, given.delivery, faults, dice, requests=requests, rate=given.rate, release=release)

weights = [[megabytes for _, megabytes in samples] for samples in report.resident.values()]
survivor = max(weights, key=len)
quarters = [max(survivor[len(survivor) * n // 4 : len(survivor) * (n + 1) // 4]) for n in range(4)]
grew = not release and quarters[3] > MOST_GROWTH * max(quarters[:2])
print(f"{given.delivery}: {report.acknowledged:,} requests acknowledged, {len(faults)} faults")
print(f"{report.errors:,} ended as errors, {report.repeated:,} had more than one outcome")
print(f"{report.cancelled:,} were cancelled, and variants served {report.served_by}")
print(f"the table has {report.table_keys:,} keys, and {report.superseded:,} replayed changes were superseded")
print(f"{report.jobs:,} batch jobs ran")
print(f"most resident MB of the oldest process, by quarter: {', '.join(f'{each:.0f}' for each in quarters)}")
print(f"most resident MB of any process: {max(map(max, weights)):.0f}")
for promise, numbers in report.broken.items():
    print(f"BROKEN: {promise}: {len(numbers):,}, such as {numbers[:5]}")
for log in report.crashes:
    print(f"BROKEN: a service ended by itself:\n{log}")
if report.broken or report.crashes or grew:
    sys.exit("BROKEN: memory grew" if grew else 1)
print("No promise was broken.")
shutil.rmtree(folder)
