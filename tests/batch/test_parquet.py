import json
import random
import uuid
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from math import inf, nan

import pyarrow as pa
import pytest

from inferbus.errors import InferbusError
from inferbus_batch.inputs import shapes
from tests.batch.reading import body_of, parquet, read, reader_of
from tests.support.numbers import random_column

NANOS = 1_767_323_045_123_456_789
MOMENT = "2026-01-02T03:04:05.123456789"
FORMS = [
    (pa.array([NANOS], pa.timestamp("ns")), MOMENT),
    (pa.array([NANOS], pa.timestamp("ns", "Europe/Berlin")), "2026-01-02T04:04:05.123456789+01:00"),
    (pa.array([datetime(2026, 1, 2)], pa.timestamp("ns")), "2026-01-02T00:00:00"),
    (pa.array([-1], pa.timestamp("ms", "UTC")), "1969-12-31T23:59:59.999000+00:00"),
    (pa.array([2**60], pa.timestamp("us", "UTC")), "38504-08-17T21:30:06.846976Z"),
    (pa.array([date(2026, 1, 2)]), "2026-01-02"),
    (pa.array([time(3, 4)], pa.time32("ms")), "03:04:00"),
    (pa.array([5], pa.time64("ns")), "00:00:00.000000005"),
    (pa.array([timedelta(seconds=90)]), "PT90S"),
    (pa.array([-5], pa.duration("ns")), "-PT0.000000005S"),
    (pa.array([Decimal("12345678901234567890.50")]), Decimal("12345678901234567890.50")),
    (pa.array([b"\xff"]), {"b64": "/w=="}),
    (pa.array([uuid.UUID(int=1).bytes], pa.uuid()), "00000000-0000-0000-0000-000000000001"),
    (pa.array([1.5], pa.float16()), Decimal("1.5")),
    (pa.array([2**64 - 1], pa.uint64()), 2**64 - 1),
    (pa.array(["a"]).dictionary_encode(), "a"),
    (pa.array([[(1, NANOS)]], pa.map_(pa.int8(), pa.timestamp("ns"))), [[1, MOMENT]]),
    (pa.array([[1, 2]], pa.list_(pa.int8(), 2)), [1, 2]),
    (pa.array([None]), None),
]


@pytest.mark.parametrize(("array", "form"), FORMS, ids=lambda each: str(getattr(each, "type", "")))
def test_each_type_has_one_form_at_any_depth_and_can_be_kept(array, form):
    values = pa.concat_arrays([array, pa.nulls(1, array.type)])
    inner = pa.ListArray.from_arrays([0, 2], values)
    content = parquet({"top": array, "deep": pa.StructArray.from_arrays([inner], ["list"])})
    (item,) = read("in.parquet", content, shape="json", columns=("top", "deep"), keep=("top", "deep"))
    assert json.loads(item.body, parse_float=Decimal) == {"top": form, "deep": {"list": [form, None]}}
    assert item.kept["deep"] == {"list": [item.kept["top"], None]}


def test_a_time_that_spark_wrote_is_read_past_the_year_2262():
    content = parquet({"at": [datetime(9999, 12, 31)]}, use_deprecated_int96_timestamps=True, store_schema=False)
    assert body_of(read("in.parquet", content, shape="json")[0]) == {"at": "9999-12-31T00:00:00"}


def test_a_column_has_one_datatype_in_every_row():
    columns = {
        "name": ["a", None],
        "count": [1, None],
        "whole": [1, 2],
        "price": [Decimal("10.00"), Decimal("10.50")],
        "ratio": [nan, inf],
        "vector": [[], [1]],
    }
    items = read("in.parquet", parquet(columns), shape="v2")
    tensors = [json.loads(item.body, parse_float=str, parse_constant=str)["inputs"] for item in items]
    assert [[tensor["datatype"] for tensor in row] for row in tensors] == [
        ["BYTES", "FP64", "INT64", "FP64", "FP64", "INT64"]
    ] * 2
    assert [[tensor["data"] for tensor in row] for row in tensors] == [
        [["a"], [1], [1], ["10.00"], ["NaN"], []],
        [[""], ["NaN"], [2], ["10.50"], ["Infinity"], [1]],
    ]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("in.parquet", parquet({"a": [1, None], "b": [2, 3]})),
        ("in.csv", "a,b\n1,2\n,3\n"),
        ("in.jsonl", "[1, 2]\n[1.5, 3]\n"),
    ],
)
def test_integers_beside_a_null_or_a_fraction_are_floats_in_every_row(name, content):
    assert [body_of(item)["inputs"][0]["datatype"] for item in read(name, content, shape="v2")] == ["FP64"] * 2


def test_a_value_that_no_tensor_can_hold_fails_its_row_alone():
    columns = {"vip": [True, None, True, True], "grid": [[[1], [2]], [[1]], [[1], [2, 3]], None]}
    good, *bad = map(body_of, read("in.parquet", parquet(columns), shape="v2"))
    assert [(tensor["datatype"], tensor["shape"]) for tensor in good["inputs"]] == [("BOOL", [1]), ("INT64", [1, 2, 1])]
    assert [words.split(",")[0] for words in bad] == [
        "`vip` holds a null",
        "the lists in `grid` differ in length",
        "`grid` holds a null",
    ]


def test_a_value_that_fits_no_common_type_stops_the_job_before_any_row():
    files = {"a.parquet": parquet({"x": [0.5]}), "b.parquet": parquet({"x": [2**60 + 1]})}
    with pytest.raises(InferbusError, match=r"`x` in b\.parquet does not fit"), reader_of(files, shape="json"):
        pass


@pytest.mark.parametrize("shape", ["json", "v1", "v2", "seldon"])
def test_columns_of_numbers_become_the_same_requests_as_their_rows_would(shape, monkeypatch):
    draw = random.Random(shape)
    for _ in range(40):
        rows, names = draw.randint(1, 4), draw.sample(["a", 'b"%', "é", "\\"], draw.randint(1, 3))
        content = parquet({name: random_column(draw, rows) for name in names})
        whole = read("in.parquet", content, shape=shape)
        with monkeypatch.context() as patch:
            patch.setattr(shapes, "frame_of", lambda *_: None)
            assert whole == read("in.parquet", content, shape=shape)
