"""What 50 idle models cost under `inferbus up`."""

import json
import time

from benchmarks.forwarder.report import Score
from benchmarks.rig import INFERBUS, Rig, wait_until

MODELS, SECONDS = 50, 20


def many_models(rig: Rig, runs: int) -> list[Score]:
    """Each has served one request. The runs are spells of the same processes."""
    url, prefix, config = rig.instant_model(rows=1), rig.new_name(), rig.folder / "many.yaml"
    models = {f"m{number}": {"url": url, "protocol": "v1"} for number in range(MODELS)}
    config.write_text(json.dumps({"kafka": {"bootstrap": rig.bootstrap, "prefix": prefix}, "models": models}))
    for name in models:
        rig.create([f"{prefix}.{name}.requests"], partitions=4)
        rig.create([f"{prefix}.{name}.results"])
        rig.fill(f"{prefix}.{name}.requests", 1)
    memory, busy = [], []
    with rig.running([*INFERBUS, "up", f"--config={config}", "--log-level=error"]) as up:
        wait_until(lambda: all(rig.written(f"{prefix}.{name}.results") for name in models))
        time.sleep(10)
        processes = up, *up.children(recursive=True)
        for _ in range(runs):
            before = sum(sum(each.cpu_times()[:2]) for each in processes)
            time.sleep(SECONDS)
            busy.append(100 * (sum(sum(each.cpu_times()[:2]) for each in processes) - before) / SECONDS)
            memory.append(sum(each.memory_full_info().pss for each in processes) / 1e6)
        up.terminate()
        up.wait(60)
    return [
        Score(f"{MODELS} models under `up`, memory (PSS)", memory, 400, True, " MB"),
        Score("the same, idle, of one core", busy, 5, True, "%"),
    ]
