"""Three small scikit-learn models. Each trains as it starts, on the digits that come with scikit-learn."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.svm import SVC
from strips import SIZE, Pixels, digits, make_strip

from inferbus.errors import InvalidRequest

Strip = list[list[int]]


def training_strips() -> list[tuple[Pixels, list[int], bool]]:
    dice, groups = np.random.default_rng(0), np.array_split(digits.training_images, 180)
    return [(*make_strip(images, dice, smudged=n % 2 == 1), n % 2 == 1) for n, images in enumerate(groups)]


def windows(strip: Strip | Pixels) -> Pixels:
    """Every square of the strip, from left to right."""
    try:
        return sliding_window_view(np.array(strip, dtype=np.int64), (SIZE, SIZE)).reshape(-1, SIZE * SIZE)
    except (ValueError, TypeError):
        raise InvalidRequest(f"a strip is {SIZE} rows of {SIZE} or more numbers") from None


class Detector:
    """Slides a window along the strip, and crops where a digit fills it."""

    def __init__(self) -> None:
        squares, is_digit = [], []
        for strip, starts, _ in training_strips():
            squares.append(windows(strip))
            is_digit += [column in starts for column in range(len(squares[-1]))]
        self._model = ExtraTreesClassifier(30, random_state=0).fit(np.vstack(squares), is_digit)

    def __call__(self, strips: list[Strip]) -> list[dict[str, Pixels]]:
        return [{"crops": self._crops(windows(strip))} for strip in strips]

    def _crops(self, squares: Pixels) -> Pixels:
        scores, starts = self._model.predict_proba(squares)[:, 1], list[int]()
        for column in np.argsort(-scores):
            if scores[column] > 0.25 and all(abs(column - start) >= SIZE - 1 for start in starts):
                starts.append(column)
        return squares[sorted(starts)]


class SmudgeCheck:
    """Tells a smudged strip by how often each shade of grey occurs."""

    def __init__(self) -> None:
        strips, _, is_smudged = zip(*training_strips(), strict=True)
        self._model = LogisticRegression(C=100).fit(list(map(self._shades, strips)), is_smudged)

    def __call__(self, strips: list[Strip]) -> list[bool]:
        return list(self._model.predict(list(map(self._shades, strips))))

    def _shades(self, strip: Strip | Pixels) -> list[float]:
        return list(np.histogram(windows(strip), range(18), density=True)[0])


class Classifier:
    def __init__(self) -> None:
        self._model = SVC(gamma=0.001).fit(digits.training_images, digits.training_labels)

    def __call__(self, crops: list[list[int]]) -> list[int]:
        return list(self._model.predict(crops))
