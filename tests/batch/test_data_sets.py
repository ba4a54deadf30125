import gzip

import pyarrow as pa
import pytest

from inferbus.errors import InferbusError
from tests.batch.reading import body_of, parquet, reader_of

PNG = b"\x89PNG\r\n\x1a\n" + bytes(range(256))
SPARK = {
    "data/_SUCCESS": "",
    "data/_temporary/0/part-9.parquet": "junk",
    "data/day=2026-01-02/hour=10/.part-0.parquet.crc": "junk",
    "data/day=2026-01-02/hour=10/part-1.parquet": parquet({"x": pa.array([2], "int32"), "y": ["b"]}),
    "data/day=2026-01-02/hour=10/part-0.parquet": parquet({"y": ["a"], "x": [1.5]}),
    "data/day=a%2Fb/hour=__HIVE_DEFAULT_PARTITION__/part-0.parquet": parquet({"x": [3], "y": [None]}),
    "data/day=a%2Fb/hour=__HIVE_DEFAULT_PARTITION__/part-1.parquet": "",
}


def read_all(files, *given, **options):
    with reader_of(files, given, **options) as reader:
        return [(item.file, item.line, body_of(item), item.kept) for item in reader.items()]


@pytest.mark.parametrize(
    "given",
    [["data"], ["data/"], ["data/day=*"], ["data/**/*.parquet"], ["data/day=2026-01-02", "data/day=a%2Fb", "data"]],
)
def test_sparks_layout_is_read_in_order_and_its_folders_become_columns(given):
    day = "2026-01-02"
    assert read_all(SPARK, *given, shape="json", keep=("day",)) == [
        (f"data/day={day}/hour=10/part-0.parquet", 1, {"y": "a", "x": 1.5, "hour": 10}, {"day": day}),
        (f"data/day={day}/hour=10/part-1.parquet", 1, {"y": "b", "x": 2, "hour": 10}, {"day": day}),
        (
            "data/day=a%2Fb/hour=__HIVE_DEFAULT_PARTITION__/part-0.parquet",
            1,
            {"y": None, "x": 3, "hour": None},
            {"day": "a/b"},
        ),
    ]


def test_a_columns_type_is_settled_from_every_part_however_each_was_saved():
    files = {"d/n=1/a.csv": "x,y\n1,7\n", "d/n=2/b.csv.gz": gzip.compress(b"y;x\n07;2,5\n"), "d/n=2/c.csv": "x,y\n"}
    with reader_of(files, ["d"], shape="v1") as reader:
        assert [item.body for item in reader.items()] == [
            b'{"instances":[[1.0,"7",1]]}',
            b'{"instances":[[2.5,"07",2]]}',
        ]


def test_json_parts_are_sent_as_written_and_their_folders_can_be_kept_or_sent():
    files = {"d/day=1/a.json": '{"x": 1}\n'}
    assert read_all(files, "d", keep=("day",)) == [("d/day=1/a.json", 1, {"x": 1}, {"day": 1})]
    assert read_all(files, "d", shape="v1")[0][2] == {"instances": [{"x": 1, "day": 1}]}


def test_a_lone_file_is_no_data_set_even_with_brackets_in_its_name():
    assert read_all({"day=1/a[1].csv": "x\n1\n"}, shape="json") == [(None, 2, {"x": 1}, None)]


def test_links_are_followed(tmp_path):
    (tmp_path / "real").mkdir()
    (tmp_path / "real/a.jsonl").write_text("1\n")
    (tmp_path / "data").mkdir()
    (tmp_path / "data/folder").symlink_to(tmp_path / "real")
    (tmp_path / "data/b.jsonl").symlink_to(tmp_path / "real/a.jsonl")
    assert [row[0] for row in read_all({}, f"{tmp_path}/data")] == [
        f"{tmp_path}/data/b.jsonl",
        f"{tmp_path}/data/folder/a.jsonl",
    ]


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"d/a.csv": "x,y\n1,2\n", "d/b.csv": "x,z\n1,2\n"}, "d/a.csv has the column `y`, and d/b.csv does not"),
        ({"d/a.csv": "x\n1\n", "d/day=1/b.csv": "x\n1\n"}, "d/day=1/b.csv has the column `day`"),
        ({"d/a.parquet": parquet({"x": [1]}), "d/b.parquet": parquet({"x": ["1"]})}, "`x` is string in d/b.parquet"),
        (
            {"d/a.parquet": parquet({"x": [1]}), "d/b.parquet": parquet({"x": [1]})[:-9]},
            "d/b.parquet, which may be damaged",
        ),
        ({"d/a.jsonl": "1\n", "d/b.jsonl.gz": gzip.compress(b"1\n" * 99)[:-9]}, "d/b.jsonl.gz, which may be damaged"),
        ({"d/a.csv": "x\n1\n", "d/README.md": "Our data"}, "pick files with a glob"),
        ({"d/a.parquet": parquet({"x": [1]}), "d/_delta_log/0.json": "{}"}, "Delta"),
        ({"d/_SUCCESS": ""}, "d holds no files of data"),
        ({"d/cat.png": PNG}, "not text.*--format files"),
        ({"d/cat": PNG}, "not text.*--format files"),
        ({"e/a.csv": "x\n1\n"}, "cannot read d: there is no such file"),
    ],
)
def test_a_data_set_that_is_not_one_table_is_refused_before_any_row(files, words):
    with pytest.raises(InferbusError, match=words), reader_of(files, ["d"], shape="json"):
        pass


def test_each_file_is_one_request_with_its_type():
    files = {"d/kind=cat/_DSC1.PNG": PNG, "d/kind=dog/a.flac": b"", "d/kind=dog/b.wav": PNG * 2, "d/.DS_Store": "x"}
    with reader_of(files, ["d"], limit=300, format="files", keep=("kind",)) as reader:
        cat, empty, large = reader.items()
        assert "d/kind=dog/b.wav will fail" in reader.describe("d")
    assert (cat.file, cat.body, cat.content_type, cat.kept) == (
        "d/kind=cat/_DSC1.PNG",
        PNG,
        "image/png",
        {"kind": "cat"},
    )
    assert (empty.body.message, large.body.code) == ("the file is empty", "too_large")
    assert read_all({"a.png": b"\xff"}, format="files", body="[request.b64, request.content_type]") == [
        ("a.png", 1, ["/w==", "image/png"], {})
    ]
