import gzip
import json

import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from inferbus.errors import InferbusError
from inferbus.payload.compression import zstd
from tests.batch.reading import read, reader_of, seen

CLEAN = "id,size,weight\n007,1,1200.5\n010,2,3\n"
ROWS = [({"instances": [[1, 1200.5]]}, {"id": "007"}), ({"instances": [[2, 3.0]]}, {"id": "010"})]


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.encode("utf-16-le"),
        gzip.compress(CLEAN.encode(), mtime=0),
        zstd.compress(CLEAN.encode()),
        "id;size;weight\n007;1;1.200,5\n010;2;3\n",
        "sep=;\nid;size;weight\n007;1;1200,5\n010;2;3",
        'Parcels,,\nSaved on Monday\n\n id , size,weight,\n007,1,"1,200.5",\n,,,\n"010", 2 ,3,\n',
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(content):
    items = read("in.csv", content, shape="v1", keep=("id",))
    assert [(item.body, item.kept) for item in items] == [
        (json.dumps(body, separators=(",", ":")).encode(), kept) for body, kept in ROWS
    ]


@pytest.mark.parametrize(
    ("content", "options", "words"),
    [
        ("a;b\n1,234;2\n", {}, r"1,234 \(.*line 2\) in `a` could be read two ways"),
        ("1,2\n3,4\n", {}, "--header or --no-header"),
        (CLEAN, {"columns": ("wieght",)}, "did you mean `weight`"),
        ("gr\xf6\xdfe,b\n1,2\n".encode("cp1252"), {}, "--encoding cp1252"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-12], {}, "cut short"),
        (zstd.compress(CLEAN.encode() * 99)[:-4], {}, "cut short"),
        (CLEAN, {"shape": None}, "with --as"),
    ],
)
def test_what_is_ambiguous_or_unreadable_is_refused_with_its_cause(content, options, words):
    with pytest.raises(InferbusError, match=words):
        read("in.csv", content, **{"shape": "v1"} | options)


def test_a_bad_row_of_a_table_fails_alone():
    content = 'n,note\n1,"two\nlines"\nx,a\n3\n4,"never closed\n5,e\n,f\n'
    assert seen(read("in.csv", content, shape="json")) == [
        (2, {"n": 1, "note": "two\nlines"}),
        (4, "column `n` holds numbers, but this is 'x'"),
        (5, "it has 1 cells, and the header has 2"),
        (6, 'its quotes do not match; inside a quoted cell write a quote as "", or give --no-quoting'),
        (7, {"n": 5, "note": "e"}),
        (8, {"n": None, "note": "f"}),
    ]


@pytest.mark.parametrize(
    ("options", "body"),
    [
        ({"shape": "json"}, {"id": "007", "size": 1, "weight": 1200.5}),
        (
            {"shape": "seldon", "columns": ("weight", "size")},
            {"data": {"names": ["weight", "size"], "ndarray": [[1200.5, 1]]}},
        ),
        (
            {"protocol": "v2", "keep": ("id",)},
            {"inputs": [{"name": "input-0", "shape": [1, 2], "datatype": "FP64", "data": [1, 1200.5]}]},
        ),
        ({"shape": "v1", "columns": ("id",)}, {"instances": ["007"]}),
    ],
)
def test_csv_and_parquet_rows_take_each_shape(options, body):
    sink = pyarrow.BufferOutputStream()
    pyarrow.parquet.write_table(pyarrow.table({"id": ["007"], "size": [1], "weight": [1200.5]}), sink)
    assert seen(read("in.csv", CLEAN, **options))[0][1] == body
    assert seen(read("in.parquet", sink.getvalue().to_pybytes(), **options)) == [(1, body)]


def test_a_bad_line_fails_alone_and_blank_ones_are_skipped():
    content = b'{"n": 1}\n\n{broken\n["' + b"x" * 5000 + b'"]\n"caf\xe9"\n 100000000000000000000001 '
    lines, bodies = zip(*seen(read("in.jsonl", content, limit=100)), strict=True)
    assert (lines, bodies[0], bodies[4]) == ((1, 3, 4, 5, 6), {"n": 1}, 10**23 + 1)
    assert [
        words in body
        for words, body in zip(("not valid JSON", "over 100 bytes", "not UTF-8"), bodies[1:4], strict=True)
    ] == [True] * 3


@pytest.mark.parametrize("name", ["in.json", "in.jsonl", "in"])
@pytest.mark.parametrize("content", ["[1]\n[2]\n", "[\n [1],\n [2]\n]", "[[1],\n[2]]"])
def test_an_array_and_json_lines_are_told_apart_whatever_the_name(name, content):
    assert [body for _, body in seen(read(name, content))] == [[1], [2]]


@pytest.mark.parametrize(("name", "content"), [("a.csv", "n\n" + "1\n" * 100), ("a.json", json.dumps([1] * 100))])
def test_the_records_are_counted_before_the_first_is_sent(name, content):
    with reader_of({name: content}, shape="v1") as reader:
        assert reader.count == 100


def test_text_lines_are_sent_as_text_or_as_a_row():
    assert [(item.body, item.content_type[:10]) for item in read("in.txt", "[INFO] é\n\n")] == [
        ("[INFO] é".encode(), "text/plain")
    ]
    assert seen(read("in.txt", "é\n".encode("cp1252"), "cp1252", protocol="v1")) == [(1, {"instances": ["é"]})]


values = st.recursive(
    st.integers() | st.text('[]{},"\\\né'),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(',"]'), inner),
    max_leaves=6,
)


@pytest.mark.slow
@given(st.lists(values, max_size=6), st.sampled_from([None, 1]), st.integers(65_520, 65_536))
def test_an_array_is_cut_into_its_items_wherever_a_chunk_ends(items, indent, padding):
    content = " " * padding + json.dumps(items, indent=indent)
    assert [body for _, body in seen(read("in.json", content, format="json"))] == items


def test_an_array_with_a_bad_item_or_no_end_says_where():
    assert seen(read("in.json", '[\n{"a": 1},\n{"a": oops},\n{"a": 3}')) == [
        (2, {"a": 1}),
        (3, "it is not valid JSON: invalid character (byte 6)"),
        (4, {"a": 3}),
        (4, "the file ends before its array does, so it may have been cut short"),
    ]
