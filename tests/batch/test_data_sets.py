import gzip
import json
import shutil

import pyarrow as pa
import pytest

from inferbus.errors import InferbusError
from tests.batch.reading import body_of, parquet, reader_of, write_files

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


@pytest.mark.parametrize(
    "given", ["t", "t/data", "t/data/day=1", "t/data/*/*.csv", "*/data/day=1", "t/data/day=1/a.csv"]
)
@pytest.mark.parametrize(
    ("log", "kind"),
    [
        ("_delta_log/0.json", "Delta"),
        (".hoodie/hoodie.properties", "Hudi"),
        ("_spark_metadata/0", "Spark stream"),
        ("metadata/v1.metadata.json", "Iceberg"),
        ("metadata/00001-7f0c1f5e-58f4-4a1c-9d0e-3b1c2a4d5e6f.gz.metadata.json", "Iceberg"),
    ],
)
def test_no_path_into_a_table_with_a_log_is_read(given, log, kind):
    with pytest.raises(InferbusError, match=f"/t is .*{kind}.*export it as plain Parquet"):
        read_all({"t/data/day=1/a.csv": "x\n1\n", f"t/{log}": "{}"}, given, shape="json")


def test_a_table_is_found_through_a_link_and_in_remote_storage(tmp_path):
    write_files(tmp_path, {"t/_delta_log/0.json": "{}", "t/day=1/a.jsonl": "1\n"})
    (tmp_path / "link").symlink_to(tmp_path / "t/day=1")
    archive = shutil.make_archive(tmp_path / "remote", "zip", tmp_path, "t")
    for given in (f"{tmp_path}/link", f"zip://t/day=1::file://{archive}"):
        with pytest.raises(InferbusError, match="Delta"):
            read_all({}, given)


def test_a_folder_named_metadata_makes_no_table():
    assert read_all({"data/a.jsonl": "1\n", "metadata/a.jsonl.metadata.json": "{}"}, "data")[0][2] == 1


def test_only_the_files_that_databricks_has_committed_and_not_replaced_are_read():
    old, live, unfinished = (f"part-00000-tid-{n}-abc-1-c000.json" for n in (1, 2, 3))
    files = {f"d/{old}": "1\n", f"d/{live}": "2\n", f"d/{unfinished}": "3\n", "d/_started_2": "", "d/_started_3": ""}
    files["d/_committed_2"] = json.dumps({"added": [live], "removed": [old]})
    for given in (["d"], ["d/*.json"], [f"d/{old}", f"d/{live}"], [f"d/{live}"]):
        assert [row[2] for row in read_all(files, *given)] == [2]
    with reader_of(files, ["d"]) as reader:
        assert "never committed passed over: 2" in reader.describe("d")
    for given in (f"d/{old}", "d/*tid-3*"):
        with pytest.raises(InferbusError, match="replaced or never committed"):
            read_all(files, given)
    with pytest.raises(InferbusError, match="_committed_3 does not say which files"):
        read_all(files | {"d/_committed_3": ""}, "d")


@pytest.mark.parametrize("given", ["d", "d/a.json"])
@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("table", [{"text": {"0": "a", "1": "b"}}, {"columns": ["text"], "data": [["a"], ["b"]]}])
def test_a_table_in_one_json_object_is_refused_however_it_is_indented(table, indent, given):
    files = {"d/a.json": json.dumps(table, indent=indent)}
    with pytest.raises(InferbusError, match="holds one JSON object") as refusal:
        read_all(files, given)
    assert [row[2] for row in read_all(files, given, format=str(refusal.value).split()[-1])] == [table]


@pytest.mark.parametrize("url", ["/v1/chat/completions", "/chat/completions"])
def test_an_openai_line_that_names_the_job_leaves_the_model_to_the_forwarder(url):
    lines = [{"custom_id": model, "url": url, "body": {"model": model, "messages": []}} for model in ("chat", "lora")]
    with reader_of({"in.jsonl": "\n".join(map(json.dumps, lines))}, format="openai-batch", name="chat") as reader:
        assert [(item.method, body_of(item)) for item in reader.items()] == [
            ("chat", {"messages": []}),
            ("chat", {"model": "lora", "messages": []}),
        ]
