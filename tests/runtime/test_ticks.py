import asyncio
import random
from unittest.mock import patch

import pytest

from inferbus.runtime.waits import EARLY, to_next_tick


def test_periodic_work_wakes_on_one_tick_and_never_twice_for_it():
    draw = random.Random(1)
    for _ in range(1000):
        interval, now = draw.choice([0.25, 0.5, 1, 2, 5, 10]), draw.uniform(0, 10**7)
        with patch.object(asyncio, "get_running_loop") as loop:
            loop().time.return_value = now
            tick = now + to_next_tick(interval)
            assert now < tick <= now + interval + EARLY
            assert tick / interval == pytest.approx(round(tick / interval), abs=1e-6)
            loop().time.return_value = tick - 0.001
            assert to_next_tick(interval) == pytest.approx(interval + 0.001, abs=1e-6)
