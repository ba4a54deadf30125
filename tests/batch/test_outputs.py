import json
from datetime import datetime
from decimal import Decimal
from math import inf

import duckdb
import pandas
import pyarrow as pa
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from inferbus_batch.ledger import open_ledger
from inferbus_batch.outputs import Output
from inferbus_batch.outputs.table import as_text
from inferbus_batch.rows import Rows
from tests.batch.reading import parquet, reader_of


def written(path, name, content, outputs, **options):
    """Each row is a batch of its own, so that no type is settled by its neighbours."""
    with reader_of({name: content}, shape="json", typed=True, **options) as reader:
        results = [json.dumps({"id": "r", "status": "ok", "output": each, "error": None}).encode() for each in outputs]
        rows = [[Rows("m", "B").answered(n, *each)] for n, each in enumerate(zip(reader.items(), results, strict=True))]
        notes = Output(str(path)).write(lambda: rows, reader)
    return pyarrow.parquet.read_table(path), notes


def v1(*predictions):
    return [None if each is None else {"predictions": [each]} for each in predictions]


def v2(**outputs):
    return {"outputs": [{"name": name, "shape": [1, len(data)], "data": data} for name, data in outputs.items()]}


@pytest.mark.parametrize(
    ("outputs", "kind", "values"),
    [
        (v1(None, 1, 2.5), "double", [None, 1, 2.5]),
        (v1([1], [2]), "int64", [1, 2]),
        (v1(["a"], [], ["a", "b"]), "list<element: string>", [["a"], [], ["a", "b"]]),
        (v1(0.5, "Infinity"), "double", [0.5, inf]),
        (
            v1({"a": 1}, {"a": 0.5, "b": "x"}),
            "struct<a: double, b: string>",
            [{"a": 1, "b": None}, {"a": 0.5, "b": "x"}],
        ),
        ([v2(p=[0.5, 0.5])], "list<element: double>", [[0.5, 0.5]]),
        ([v2(c=[1], p=[0.5, 0.5])], "struct<c: int64, p: list<element: double>>", [{"c": 1, "p": [0.5, 0.5]}]),
        (v1(1, "cat"), None, ["1", "cat"]),
        (v1(2**60 + 1, 0.5), None, [str(2**60 + 1), "0.5"]),
        (v1(2**70), None, [str(2**70)]),
        (v1(True, 0.5), None, ["true", "0.5"]),
        (v1({}), None, ["{}"]),
    ],
)
def test_the_prediction_has_the_type_that_holds_every_row_or_is_text_with_a_note(tmp_path, outputs, kind, values):
    table, notes = written(tmp_path / "out.parquet", "in.jsonl", "1\n" * len(outputs), outputs)
    assert (str(table["prediction"].type), table["prediction"].to_pylist()) == (kind or "string", values)
    assert len(notes) == (kind is None)


def test_kept_columns_keep_their_types_and_duckdb_and_pandas_need_no_casts(tmp_path):
    kept = {
        "at": pa.array([1, None], pa.timestamp("ns", "UTC")),
        "price": [Decimal("10.00"), Decimal("10.50")],
        "small": pa.array([1, 2], "int8"),
        "tags": [[{"on": datetime(2026, 1, 2)}], None],
    }
    path = tmp_path / "out.parquet"
    table, _ = written(path, "in.parquet", parquet(kept | {"x": [1, 2]}), v1(0.25, 1), keep=tuple(kept))
    assert table.select(list(kept)).equals(pa.table(kept))
    assert duckdb.execute("SELECT sum(prediction * price) FROM read_parquet(?)", [str(path)]).fetchall() == [(13.0,)]
    assert pandas.read_parquet(path)["prediction"].sum() == 1.25


def test_a_text_tables_kept_columns_get_a_type_only_if_no_cell_is_lost(tmp_path):
    content = "n;zip;kg;flat;vip;x\n1;01;1,5;1;True;0\n2;12;;2;False;0\n3;13;2;B;True;0\n"
    keep = "n", "zip", "kg", "flat", "vip"
    table, _ = written(tmp_path / "out.parquet", "in.csv", content, v1(1, 1, 1), keep=keep)
    assert json.dumps(list(table.select(keep).to_pydict().values())) == json.dumps(
        [[1, 2, 3], ["01", "12", "13"], [1.5, None, 2.0], ["1", "2", "B"], [True, False, True]]
    )


values = st.recursive(st.none() | st.integers() | st.floats() | st.text(), lambda inner: st.lists(inner, max_size=3))


@given(st.lists(values, max_size=5))
def test_cells_that_are_encoded_together_equal_those_encoded_alone(values):
    assert as_text(values) == [
        each if each is None or isinstance(each, str) else json.dumps(each, ensure_ascii=False) for each in values
    ]


@given(st.lists(st.tuples(st.integers(0, 40), st.booleans()), unique_by=lambda each: each[0]), st.integers(1, 9))
def test_a_ledger_gives_back_its_rows_in_order_however_they_were_saved(rows, size):
    saved = [(position, "bad" if failed else None, b"%d" % position) for position, failed in rows]
    with open_ledger(":memory:") as ledger:
        for start in range(0, len(saved), size):
            ledger.save(saved[start : start + size])
        assert list(ledger.rows()) == [text for _, _, text in sorted(saved)]
        assert ledger.counts() == (len(rows), sum(failed for _, failed in rows))
        ledger.forget_failures()
        assert list(filter(ledger.had, range(45))) == sorted(position for position, failed in rows if not failed)
