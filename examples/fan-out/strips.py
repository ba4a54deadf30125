"""Makes strips of handwritten digits. `python strips.py 90210` prints a request, from images that no model has seen."""

import json
import sys

import numpy as np
from numpy.typing import NDArray

from inferbus.local.digits import split_digits

SIZE = 8  # a digit is this many pixels high and wide
Pixels = NDArray[np.int64]

digits = split_digits()


def make_strip(images: Pixels, dice: np.random.Generator, *, smudged: bool = False) -> tuple[Pixels, list[int]]:
    """Lays the images side by side with uneven gaps. Also gives the column at which each starts."""
    gaps = dice.integers(0, 6, len(images))
    starts = np.cumsum(gaps + SIZE) - SIZE
    strip = np.zeros((SIZE, gaps.sum() + SIZE * (len(images) + 1)), dtype=np.int64)
    for start, image in zip(starts, images, strict=True):
        strip[:, start : start + SIZE] = image.reshape(SIZE, SIZE)
    return np.minimum(16, strip + smudged * dice.integers(0, 4, strip.shape)), starts.tolist()


def request_for(text: str, seed: int = 0, *, smudged: bool = False) -> dict[str, object]:
    dice = np.random.default_rng(seed)
    images = [dice.choice(digits.held_out_images[digits.held_out_labels == int(digit)]) for digit in text]
    return {"strip": make_strip(np.array(images), dice, smudged=smudged)[0].tolist()}


if __name__ == "__main__":
    print(json.dumps(request_for(sys.argv[1], smudged="--smudged" in sys.argv)))
