"""The functions that the tests serve."""

import asyncio
import dataclasses
import datetime
import os
import pickle
import subprocess
import time
from pathlib import Path

import numpy as np

from inferbus.errors import InvalidRequest


def double(values):
    print("a line of its own")
    return np.array(values) * 2


async def slowly_double(values):
    await asyncio.sleep(0.01)
    return [value * 2 for value in values]


class Scale:
    def __init__(self, factor, waits_for=None):
        while waits_for and not Path(waits_for).exists():
            time.sleep(0.02)
        self._factor = factor

    def __call__(self, values):
        return [value * self._factor for value in values]


class AsyncScale:
    def __init__(self, factor):
        self._loop, self._factor = asyncio.get_running_loop(), factor

    async def __call__(self, values):
        assert asyncio.get_running_loop() is self._loop
        return [value * self._factor for value in values]


@dataclasses.dataclass
class Seen:
    kind: str
    day: datetime.date
    scores: dict


def describe(values):
    scores = {np.int64(1): np.float32(0.5), "all": np.eye(1), "big": 2**70, "nan": float("nan")}
    return [
        value[::-1] if type(value) is bytes else Seen(type(value).__name__, datetime.date.min, scores)
        for value in values
    ]


def troubled(values):
    for value in values:
        match value:
            case "raises":
                raise KeyError("no such feature")
            case "refuses":
                raise InvalidRequest("it needs an age")
            case "exits":
                os._exit(3)
            case "crashes":
                os.abort()
            case "hangs":
                time.sleep(600)
            case "too few":
                return []
    return [object() if value == "no JSON" else value for value in values]


def pids(values):
    time.sleep(0.2)
    return [os.getpid()] * len(values)


def add_up(rows):
    return [row["a"] + row["b"] for row in rows]


def two_arguments(values, other):
    return values


HELD = []


def leaks(values):
    HELD.append(b"x" * 30_000_000)
    if len(HELD) > 4 or values == ["huge"]:
        raise MemoryError
    return [len(HELD)]


def chatters(values):
    print("x" * 100_000)
    return values


def starts_a_helper(values):
    return [subprocess.Popen(["sleep", "600"]).pid]


class LoadsOnce:
    def __init__(self):
        if Path("loaded").exists():
            time.sleep(600)
        Path("loaded").touch()

    def __call__(self, values):
        os._exit(3)


class Unpickles:
    def __init__(self):
        pickle.loads(b"c__main__\nScaler\n.")
