import json
from datetime import timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

from inferbus.transport.function_outputs import Misuse, bodies_of

MOMENT = "2026-01-02T03:04:05"


class Tensor:
    def __init__(self, values):
        self._values = values

    def __array__(self):
        return np.array(self._values)


@pytest.mark.parametrize(
    ("returned", "outputs"),
    [
        (np.eye(2, dtype=int), [[1, 0], [0, 1]]),
        (pd.Series([1, 2], index=["x", "y"]), [1, 2]),
        (
            pd.DataFrame({"label": ["a", "b"], "score": [0.5, 1.0]}),
            [{"label": "a", "score": 0.5}, {"label": "b", "score": 1}],
        ),
        ([pd.Series({"a": 1, "b": 2}), pd.Series([1, 2])], [{"a": 1, "b": 2}, [1, 2]]),
        ([pd.Timestamp(MOMENT), np.datetime64(MOMENT, "ns")], [MOMENT, f"{MOMENT}.000000000"]),
        (np.array([MOMENT] * 2, "datetime64[s]"), [MOMENT] * 2),
        (pd.DataFrame({"x": [9, 1]}).sort_values("x"), [{"x": 9}, {"x": 1}]),
        (pd.Series([9, 1]).sort_values(), [9, 1]),
        (pd.DataFrame({"x": [9, 1]}, pd.Index([7, 3], name="id")), [{"id": 7, "x": 9}, {"id": 3, "x": 1}]),
        (
            [pd.DataFrame({"y": [1]}, pd.to_datetime([MOMENT])), pd.Series([1], pd.to_datetime([MOMENT]))],
            [[{"index": MOMENT, "y": 1}], {MOMENT: 1}],
        ),
        (
            [pd.DataFrame([[1, 2]], columns=["a", "a"]), pd.Series([1, 2], ["a", "a"])],
            [{"columns": ["a", "a"], "data": [[1, 2]]}, {"index": ["a", "a"], "data": [1, 2]}],
        ),
        (Tensor([[1], [2]]), [[1], [2]]),
        ([Tensor([1]), pd.Interval(0, 1)], [[1], "(0, 1]"]),
        ([[timedelta(seconds=90), pd.Timedelta("90s")], np.timedelta64(90, "s")], [["PT90S"] * 2, "PT90S"]),
        ([pd.NA, {"at": pd.NaT}], [None, {"at": None}]),
        ([{np.int64(1)}, {"raw": b"\xff\0", "price": Decimal("1.10")}], [[1], {"raw": "/wA=", "price": "1.10"}]),
    ],
)
def test_values_of_numpy_and_pandas_keep_their_meaning(returned, outputs):
    bodies, binary = bodies_of(returned, 2)
    assert (list(map(json.loads, bodies)), binary) == (outputs, [])


@pytest.mark.parametrize("returned", [(np.zeros(2), np.ones(2)), {"a": 1, "b": 2}, "ab", None, np.float32(1), [1]])
def test_what_is_not_one_item_for_each_value_is_refused(returned):
    with pytest.raises(Misuse):
        bodies_of(returned, 2)


def test_an_index_that_may_be_ids_or_places_is_refused():
    with pytest.raises(Misuse, match="`id` may be ids or the rows' places"):
        bodies_of(pd.Series([5, 6], pd.Index([1, 0], name="id")), 2)
