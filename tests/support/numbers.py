"""Seeded columns of numbers, with the values on which encoders differ."""

import numpy as np

ODD = 0.0, -0.0, 1.0, 1e15, 1e16, 1e21, 1e-4, 1e-5, 1.5e-6, 1e-7, float("nan"), float("inf")


def random_column(draw, rows):
    kind = np.dtype(draw.choice(["int8", "int64", "uint64", "float32", "float64", "float64"]))
    if kind.kind != "f":
        return np.array([draw.randint(np.iinfo(kind).min, np.iinfo(kind).max) for _ in range(rows)], kind)
    usual = [draw.gauss(0, 1) * 10 ** draw.randint(-3, 9) for _ in range(rows)]
    return np.array([draw.choice(ODD) if draw.random() < 0.1 else each for each in usual], kind)
