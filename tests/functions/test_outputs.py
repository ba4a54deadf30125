import json
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

from inferbus.transport.function_outputs import Misuse, bodies_of

MOMENT = "2026-01-02T03:04:05"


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
