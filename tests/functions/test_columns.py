"""Whole columns give the same values and bytes as a Python object for each cell would."""

import json
import random

import numpy as np
import numpy.typing as npt
import pandas as pd
import pyarrow as pa
import pytest

from inferbus.errors import InvalidRequest
from inferbus.transport.function_columns import numbers_in, reader_for
from inferbus.transport.function_outputs import as_list, bodies_of
from tests.support.numbers import random_column


def of_array(rows: npt.NDArray[np.float64]): ...
def of_table(rows: pa.Table): ...
def of_frame(rows: "pd.DataFrame", scale: int = 1): ...
def of_list(rows: list[np.ndarray]): ...


def given(function, values, **layout):
    return reader_for(function)([json.dumps(value, **layout).encode() for value in values])


def test_columns_that_are_returned_become_the_same_bytes_as_their_lists():
    draw, quick = random.Random(1), 0
    for _ in range(200):
        rows = draw.randint(1, 5)
        columns = {name: random_column(draw, rows) for name in draw.sample(["a", 'b"%', "é", "\0"], draw.randint(1, 3))}
        shape = [rows, *draw.choices([1, 2, 3], k=draw.randint(0, 2))]
        array = random_column(draw, int(np.prod(shape))).reshape(shape, order=draw.choice("CF"))
        for returned in (array, pd.Series(random_column(draw, rows)), pd.DataFrame(columns), pa.table(columns)):
            assert bodies_of(returned, rows) == bodies_of(as_list(returned), rows)
            quick += numbers_in(returned) is not None
    assert quick > 400


def test_an_annotated_function_is_given_the_values_that_a_list_would_hold():
    draw = random.Random(2)
    for _ in range(200):
        rows, layout = draw.randint(1, 5), {"indent": draw.choice([None, 1])}
        shape = [rows, *draw.choices([1, 2, 3], k=draw.randint(0, 2))]
        values = random_column(draw, int(np.prod(shape))).reshape(shape).tolist()
        np.testing.assert_array_equal(given(of_array, values, **layout), np.array(values, float), strict=True)

        texts = draw.choices(["a", "2026-01-02", "2026-01-02 03:04:05", "é\n"], k=rows)
        numbers = [each % 2**63 if type(each) is int else each for each in random_column(draw, rows).tolist()]
        objects = [{"x": x, "text": text} for x, text in zip(numbers, texts, strict=True)]
        assert repr(given(of_table, objects, **layout).to_pylist()) == repr(objects)
        pd.testing.assert_frame_equal(given(of_frame, objects, **layout), pd.DataFrame(objects), check_exact=True)


def test_any_other_function_is_given_a_list():
    assert [reader_for(each) for each in (of_list, len, lambda rows: rows)] == [None] * 3


@pytest.mark.parametrize(
    ("function", "good", "bad"), [(of_array, [1, 2], ["1", 2]), (of_array, [1, 2], {}), (of_table, {"x": 1}, [1])]
)
def test_only_a_value_that_stands_alone_is_blamed_for_not_fitting(function, good, bad):
    with pytest.raises(ValueError, match="the function takes") as mixed:
        given(function, [good, bad])
    assert not isinstance(mixed.value, InvalidRequest)
    with pytest.raises(InvalidRequest, match="so send"):
        given(function, [bad])


def test_rows_of_different_lengths_are_not_taken_for_one_array():
    for values in ([[1, 2], [3], [4, 5, 6]], [[1], []], [[[1], [2]], [[1, 2]]]):
        with pytest.raises(ValueError, match="the function takes"):
            given(of_array, values)


def test_a_forwarder_serves_a_function_of_whole_columns(bus):
    (bus.folder / "whole.py").write_text(
        "import pandas\ndef score(rows: pandas.DataFrame):\n    return rows.assign(y=rows.x * 2)\n"
    )
    bus.send_all({n: {"x": n} for n in range(20)})
    bus.start("forwarder", bus.name, "--function=whole:score", "--max-batch=8")

    outputs = {name: result["output"] for name, result in bus.results.by_id(20).items()}
    assert outputs == {str(n): {"x": n, "y": 2 * n} for n in range(20)}
