"""A text table gives the right rows, or a stop that names the flag to give."""

import csv
import io
import json
from math import inf

import pytest
from hypothesis import given
from hypothesis import strategies as st

from inferbus.errors import InferbusError
from inferbus_batch.inputs import file
from inferbus_batch.inputs.delimited import NO_DELIMITER
from tests.batch.reading import body_of, read, reader_of

REVIEWS = ["Works well", "Late; and dented", "Cheap; loud", "Fine; for now", "No manual"]
UNQUOTED = 'id\ttext\n1\t"open\n2\tclose"\n'
TOTALS = "name,x\na,1\nb,2\n"


def rows(content, name="in.csv", **options):
    """Each as the JSON of its values, in which 1 is not 1.0."""
    items = read(name, content, **{"shape": "json"} | options)
    return json.dumps([list(body.values()) if isinstance(body, dict) else body for body in map(body_of, items)])


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        ("\n".join(["review", *REVIEWS]), {}, [[each] for each in REVIEWS]),
        ("\n".join(["review", *REVIEWS]), {"header": True}, [[each] for each in REVIEWS]),
        ("\n".join(REVIEWS), {"header": False}, [[each] for each in REVIEWS]),
        ("review\nreview\ngood\n", {"header": True}, [["review"], ["good"]]),
        ("review text\nCheap, loud\n", {"delimiter": NO_DELIMITER}, [["Cheap, loud"]]),
        ("1,2\n3,4\n", {"header": False}, [[1, 2], [3, 4]]),
        ("5,,\n3,4,1\n", {"header": False}, [[5, None, None], [3, 4.0, 1.0]]),
        ("Export\nname,city\nAl,Rome\n", {}, [["Al", "Rome"]]),
        *(
            (f"a;b\n1{space}520,5;2\n3;4\n", {}, [[1520.5, 2], [3.0, 4]])
            for space in " \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}"
        ),
        ('a\tb\n1\t"Great" he said\n', {"quoting": False}, [[1, '"Great" he said']]),
        (UNQUOTED, {"quoting": False}, [[1, '"open'], [2, 'close"']]),
        (UNQUOTED, {"quoting": True}, [[1, "open\n2\tclose"]]),
        ('id\ttext\n1\t"two\nlines"\n2\t"a ""b"""\n', {}, [[1, "two\nlines"], [2, 'a "b"']]),
        ('id\ttext\n1\ta 5" nail\n', {}, [[1, 'a 5" nail']]),
        ('id,flat\n1,"Apt 4"\n2,"12"\n', {}, [[1, "Apt 4"], [2, "12"]]),
        ('"id","zip"\n1,"10115"\n', {}, [[1, "10115"]]),
        ('"id","zip"\n"1","10115"\n', {}, [[1, 10115]]),
        ("code,land\n1.10,NA\n12E3,\n", {"text": ("code", "land")}, [["1.10", "NA"], ["12E3", ""]]),
        ("n,land\n1,NA\n2,DE\n", {}, [[1, "NA"], [2, "DE"]]),
        ('a,b\n"1,200",2.5\n3,1e3\n', {}, [[1200, 2.5], [3, 1000.0]]),
        ("a,b\n1,007\n", {"numbers": ("b",)}, [[1, 7]]),
        (",a,vip\n0,1.5,True\n1,inf,False\n2,-inf,\n", {}, [[1.5, True], [inf, False], [-inf, None]]),
        ("Unnamed: 0,a\n0,1.5\n", {}, [[1.5]]),
        (",a\n7,1.5\n", {"columns": ("column-1", "a")}, [[7, 1.5]]),
        ("a,b\n12345678901234567890,1\n0.5,2\n", {}, [[12345678901234567890, 1], [0.5, 2]]),
        (TOTALS + "Total,3\nSource: us\n", {"skip_footer": 2}, [["a", 1], ["b", 2]]),
        (TOTALS + "Total,3\n", {"skip_footer": 0}, [["a", 1], ["b", 2], ["Total", 3]]),
        (TOTALS + ",4\n", {}, [["a", 1], ["b", 2], ["", 4]]),
        ("Size,Mass\ncm,kg\n1,2\n", {"skip_lines": 1}, [[1, 2]]),
        ("a,b\n1,2\na,b\n3,4\n", {}, [[1, 2], [3, 4]]),
        ('"","id","x"\n"1",1,0.5\n"2",2,3\n', {}, [[1, 0.5], [2, 3.0]]),
        ('"id","x"\n"1",1,0.5\n"2",2,3\n', {}, [[1, 0.5], [2, 3.0]]),
        ('a\tb\n"1,200"\t2.5\n', {}, [[1200, 2.5]]),
        ("a,b,\n1,2,3\n", {}, [[1, 2, 3]]),
        ("a\x01b\n1\x012\n", {}, [[1, 2]]),
        ("1,5;2,5\n3,5;4,5\n", {"header": False}, [[1.5, 2.5], [3.5, 4.5]]),
        ("a, b\t1\nc, d\t2\n", {"header": False}, [["a, b", 1], ["c, d", 2]]),
        ("1,red\n2,a|b\n3,blue\n4,c|d\n", {"header": False}, [[1, "red"], [2, "a|b"], [3, "blue"], [4, "c|d"]]),
        ("Order No.,city\nA7,Rome\n", {}, [["A7", "Rome"]]),
        ("n,code\n1,003.1\n2,250.0\n", {}, [[1, "003.1"], [2, "250.0"]]),
        ('n,t\n1,"say \\"hi\\", C:\\\\"\n2,"5\\""\n3,a\\b\n', {}, [[1, 'say "hi", C:\\'], [2, '5"'], [3, "a\\b"]]),
        ('n,t\n1,"C:\\"\n2,"a \\""b\\"""\n', {}, [[1, "C:\\"], [2, 'a \\"b\\"']]),
        ("name,x\na,0\nb,1\n,1\n", {}, [["a", 0], ["b", 1], ["", 1]]),
        ("text\ngood\nbad\n(2 rows)\n", {"skip_footer": 1}, [["good"], ["bad"]]),
        ("name,x\nTotal,1\nb,2\nSum,3\n", {"skip_footer": 1, "score_subtotals": True}, [["Total", 1], ["b", 2]]),
        ("t,x\ntotal junk,1\nAverage,3\n" + "a,1\n" * 5, {}, [["total junk", 1], ["Average", 3], *[["a", 1]] * 5]),
        ("a,b\n+4930123,1.1\n+4930124,1.10\n", {"text": ("a", "b")}, [["+4930123", "1.1"], ["+4930124", "1.10"]]),
        ("a,b\n+1,1.1\n-1,1.10\n", {"numbers": ("a", "b")}, [[1, 1.1], [-1, 1.1]]),
        ("a,b\n+0.5,1.10\n-1.5,1.2\n+2.5e+01,11.0\n", {}, [[0.5, 1.1], [-1.5, 1.2], [25.0, 11.0]]),
        (TOTALS + "Total Recall,9\n", {}, [["a", 1], ["b", 2], ["Total Recall", 9]]),
    ],
)
def test_the_rows_are_right(content, options, expected):
    assert rows(content, **options) == json.dumps(expected)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("review\nLate; and dented\nCheap; loud\n", "--skip-lines 1 or --delimiter none"),
        ("price\n1,5\n2,5\n", "--skip-lines 1 or --delimiter none"),
        ("\n".join(REVIEWS), "--header or --no-header"),
        ("It came late.\nIt broke.\n", "--header or --no-header"),
        ("It came late.,bad\nGood.,good\n", "--header or --no-header"),
        ("red,yes\nblue,no\ngreen,yes\n", "--header or --no-header"),
        ("2026-01-02,red\n2026-01-03,blue\n", "--header or --no-header"),
        ('id\ttext\n1\t"Great" he said\n', "line 2: .*--no-quoting"),
        (UNQUOTED, "line 2: .*--no-quoting"),
        ('id\ttext\n1\t"Great"\n2\the said "no"\n', "line 3: .*--no-quoting"),
        ('"id","flat"\n"1","Apt 4"\n"2","12"\n', "`flat` holds 1 numbers and 1 words.*--text"),
        ("id,flat\n1,7\n2,12\n3,3\n4,4a\n5,B\n", r"such as 4a \(in.csv, line 5\).*--text"),
        ("id,land\n1,NA\n2,NA\n", "`land` holds only words such as NA.*--text"),
        ("a\tb\n1.5\t2,5\n", "--decimal"),
        (TOTALS + "Total,3\n", "line 4: .*--skip-footer 1"),
        (TOTALS + "Grand total:,3\n\nSource: us\n", "line 4: .*--skip-footer 2"),
        ("name;x\na;1,5\nb;2\n;3,5\n", "line 4: .*--skip-footer 1"),
        (TOTALS + "Total sales,3\n", "line 4: .*--skip-footer 1"),
        (TOTALS + "All,3\n", "line 4: .*--skip-footer 1"),
        ("text\ngood\nbad\n(2 rows)\n", "line 4: .*--skip-footer 1"),
        ("id,text\n1,good\n2,bad\n\n(2 rows affected)\n", "line 5: .*--skip-footer 1"),
        ("text\ngood\nbad\n2 rows selected.\n", "line 4: .*--skip-footer 1"),
        ("text\ngood\nbad\nTotal: 2\n", "line 4: .*--skip-footer 1"),
        (TOTALS + "Subtotal,3\n" + "c,1\n" * 9, "line 4: .*--score-subtotals"),
        (TOTALS + "East Total,3\n" + "c,1\n" * 9, "line 4: .*--score-subtotals"),
        ("name;x\na;1\nA Total;1\nb;1,5\nb;2\nB Total;3,5\n" + "c;1\n" * 9, "line 6: .*--score-subtotals"),
        ("team,text\na,good\na,bad\nTotal for a,2\n" + "".join(f"b,t{n}\n" for n in range(9)), "line 4: .*--score-sub"),
        ("text\ngood\nbad\nSubtotal\n" + "fine\n" * 9, "line 4: .*--score-subtotals"),
        ("n,phone\n1,4930122\n2,+4930123\n", r"`phone` holds \+4930123 \(in.csv, line 3\).*--text"),
        ("n,phone\n1,+49 301 234\n", "`phone` holds .*--text"),
        ("n,version\n1,1.1\n2,1.2\n3,1.10\n", r"`version` holds both 1.1 and 1.10 \(in.csv, line 4\).*--text"),
        ("n,well\n1,12E3\n", "`well` holds 12E3.*--text"),
        ("genres\nDrama|Comedy\nAction|Crime\n", "--skip-lines 1 or --delimiter none"),
        ("review\nGood, 5\nBad, 3\n", "--delimiter none"),
        ("https://a.example/1\nhttps://a.example/2\n", "--header or --no-header"),
        ("al@a.example,Rome\nbo@a.example,Oslo\n", "--header or --no-header"),
        ("red,NA\nblue,1\ngreen,2\n", "--header or --no-header"),
        ("这个产品非常好用我很喜欢\n不好\n", "--header or --no-header"),
        ("size,weight\ncm,kg\n1,2\n3,4\n", "--skip-lines 1"),
        ("Size,,Mass\nh,w,kg\n1,2,3\n", "--skip-lines 1"),
        ("Exported by,me\na,b,c\n1,2,3\n4,5,6\n", "--skip-lines 1"),
    ],
)
def test_what_could_be_read_two_ways_stops_and_names_its_flag(content, words):
    with pytest.raises(InferbusError, match=words):
        rows(content)


def test_passing_over_the_grand_total_does_not_hide_the_subtotals():
    with pytest.raises(InferbusError, match=r"line 4: .*--score-subtotals"):
        rows(TOTALS + "East Total,3\nGrand Total,3\n", skip_footer=1)


def test_the_description_gives_the_dialect_each_type_and_all_that_was_passed_over():
    content = "Parcels\n;id;kg;vip;zip\n0;a;1,5;TRUE;01\n;;;;\n1;b;NA;FALSE;12\n"
    with reader_of({"in.csv": content.encode("utf-16")}, shape="json", keep=("id",)) as reader:
        assert reader.describe("in.csv").splitlines() == [
            "Input: in.csv, read as CSV: 2 records.",
            "  UTF-16; delimiter `;`; header on line 2; decimal mark `,`",
            "  kg: number, 1 missing, such as NA (in.csv, line 5)",
            "  vip: boolean",
            "  zip: text, since 01 (in.csv, line 3) has a leading zero; --numbers would read it as numbers",
            "  kept: id",
            "Note: the first column, `column-1`, is taken as an index; only --columns sends it.",
            "Note: the table starts on line 2 of in.csv, and what is above it, from line 1, is passed over as a title.",
            "Note: rows of in.csv that are empty are passed over: 1.",
        ]


def test_a_file_with_no_telling_name_is_a_table_text_or_a_question():
    assert rows("a,b\n1,x\n2,y\n", "stream") == '[[1, "x"], [2, "y"]]'
    assert rows("review\ngood\n", "stream", header=True) == '[["good"]]'
    assert rows("Yes, it works\nNo, it broke\n", "stream") == '["Yes, it works", "No, it broke"]'
    for name, content in (("stream", "name,city\nAl,Rome\n"), ("in.txt", "a\tb\n1\t2\n")):
        with pytest.raises(InferbusError, match="--format csv or --format text"):
            rows(content, name)


def test_with_no_header_two_delimiters_that_fit_alike_stop_the_job():
    with pytest.raises(InferbusError, match="give --delimiter"):
        rows("1,a|b\n2,c|d\n", header=False)


def test_skip_lines_holds_where_the_format_is_detected():
    assert rows("Export\nby me\ntoday\na,b\n1,x\n2,y\n", "stream", skip_lines=3) == '[[1, "x"], [2, "y"]]'
    assert rows("review\ngood\n", "in.txt", skip_lines=1) == '["good"]'


def test_a_kept_column_is_typed_only_where_no_cell_would_change():
    content, keep = "id,phone,code,x\n1,+4930,7,1\n,+4931,8,2\n3,+4932,B\n", ("id", "phone", "code")
    with reader_of({"in.csv": content}, shape="json", keep=keep, typed=True) as reader:
        assert "--typed writes `id` as integer, `phone` as text, `code` as text" in reader.describe("in.csv")
        assert json.dumps(reader.kept_as_typed("id", ["1", ""])) == "[1, null]"


def test_body_reads_only_its_columns_and_a_mistyped_one_is_refused():
    content = "id,flat,text\n1,12,good\n2,B,bad\n"
    items = read("in.csv", content, body="{prompt: request.text, n: request.id}", keep=("id",))
    assert [(body_of(item), item.kept) for item in items][1] == ({"prompt": "bad", "n": 2}, {"id": "2"})
    assert body_of(read("in.jsonl", '{"a": [1]}', body="{instances: request.a}")[0]) == {"instances": [1]}
    assert "found nothing" in body_of(read("in.jsonl", '{"a": [1]}', body="request.b")[0])
    with pytest.raises(InferbusError, match="did you mean `text`"):
        read("in.csv", content, body="request.txet")


table_rows = st.tuples(
    st.integers(),
    st.floats(allow_nan=False),
    st.text('ab,;"\n é\t', min_size=1).map(lambda text: f"x{text}y"),
    st.booleans(),
)


@given(st.lists(table_rows, min_size=1, max_size=8), st.sampled_from(",;\t"), st.sampled_from([7, 64, 2**16]))
def test_what_the_csv_module_writes_is_read_back_wherever_a_block_ends(table, delimiter, block):
    csv.writer(text := io.StringIO(), delimiter=delimiter).writerows([("i", "f", "t", "b"), *table])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(file, "BLOCK", block)
        assert rows(text.getvalue(), delimiter=delimiter, quoting=True, decimal=".") == json.dumps(table)
