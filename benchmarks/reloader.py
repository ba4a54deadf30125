"""How soon a new replica is configured, and how a rollout grows with its fleet: `make bench-reloader`.

The replicas are stand-ins in one process. Each polls its disk every second, and takes 2 s to load a version.
"""

import asyncio
import json
import re
import sys
import time
from functools import partial
from statistics import median
from typing import Any

from benchmarks.rig import INFERBUS, Rig, median_and_spread, open_rig, print_table, wait_until
from inferbus.config import KafkaSettings
from inferbus.runtime.loop import run
from inferbus_reloader.status import Fleets, open_fleets
from inferbus_schemas.fleets import Command, DiscoveryEvent

RUNS = 5


async def roll_out(fleets: Fleets, name: str, version: int, base_path: str) -> float:
    command, started = Command(f"{name}-{version}", name, "add", "m", version, "stable", base_path), time.monotonic()

    def problems() -> Any:
        verdict = fleets.fleets[name].verdicts.get(command.id) if name in fleets.fleets else None
        return fleets.problems(name, verdict.revision) if verdict else None

    await fleets.send(command)
    if (found := await fleets.wait(problems, 120)) != []:
        sys.exit(f"the rollout failed: {found}")
    return time.monotonic() - started


def has_replicas(fleets: Fleets, name: str, count: int) -> bool | None:
    return (name in fleets.fleets and len(fleets.fleets[name].replicas) == count) or None


async def measure(rig: Rig) -> None:
    base, log = rig.folder / "models", rig.folder / "replicas.log"
    for version in range(RUNS + 1):
        (base / str(version)).mkdir(parents=True)
    with log.open("w") as file:
        rig.servers.start(
            "the replicas", sys.executable, "-m", "tests.servers.tfserving.many", str(201 + RUNS), "2", stdout=file
        )
    flags = f"--bootstrap={rig.bootstrap}", "--set=reloader.concurrency=200", "--log-level=error"
    rig.servers.start("the reloader", *INFERBUS, "reloader", *flags)
    wait_until(lambda: "]" in log.read_text(), rig.servers.check)
    ports = json.loads(log.read_text().removeprefix("ports"))
    async with open_fleets(KafkaSettings(bootstrap=rig.bootstrap)) as fleets:
        times: dict[str, list[float]] = {}
        for name, own in (("one", ports[:1]), ("many", ports[1:201])):
            await fleets.send(*(DiscoveryEvent(name, f"127.0.0.1:{port}", "up") for port in own))
            await fleets.wait(partial(has_replicas, fleets, name, len(own)), 120)
            times[name] = [await roll_out(fleets, name, version, str(base)) for version in range(RUNS + 1)][1:]
        delays = []
        for port in ports[201:]:
            sent_at = time.time()
            await fleets.send(DiscoveryEvent("one", f"127.0.0.1:{port}", "up"))
            while not (reload := re.search(rf"reload {port} (\S+) ", log.read_text())):
                await asyncio.sleep(0.05)
            delays.append(float(reload[1]) - sent_at)
    ratio = median(times["many"]) / median(times["one"])
    rows = [
        ("from a new replica's event to its first reload", median_and_spread(delays, 3)),
        ("a new version on 1 replica", median_and_spread(times["one"], 1)),
        ("a new version on 200 replicas", f"{median_and_spread(times['many'], 1)}, or {ratio:.1f}×"),
    ]
    print_table(("", "seconds"), rows)


if __name__ == "__main__":
    with open_rig() as rig:
        run(measure(rig))
