import json
from random import Random
from statistics import mean

import pytest

from inferbus.errors import InferbusError
from inferbus.kafka.records import Record
from inferbus.ops.accuracy import Judge, Question, share_of
from inferbus.ops.labels import labels_in
from inferbus_schemas.result import Result, Timing
from tests.support.stub import StubModel, adding, rows


def answer(judge, key, output, at_ms=0, variant=None):
    result = Result("id", "ok", "m", output, None, None, 1, 0, at_ms, [Timing("m", 0, 0, 0, 1, variant=variant)])
    if found := judge.labelled_key(Record("results", 0, 0, 0, 0, key, b"", None, 0, 0, []), result):
        judge.add_answer(found, result, output, is_shadow=False)


def scores(pairs, **question):
    judge = Judge(Question(**question))
    for key, (output, truth) in enumerate(pairs):
        judge.add_label(truth, b"%d" % key)
        answer(judge, b"%d" % key, output)
    return judge.verdict().scores[0]


def test_classes_match_however_they_are_spelt_and_an_answer_with_none_is_wrong():
    score = scores([("a", " a"), (1, "1.0"), (True, "TRUE"), (0, False), ("a", "A"), (None, "a")])
    assert (score.count, score.accuracy.value, score.mean_absolute_error) == (6, 4 / 6, None)


def test_numbers_get_a_mean_error_whose_interval_mostly_holds_the_true_one():
    dice, held = Random(1), 0
    for _ in range(200):
        errors = [dice.uniform(-2, 2) for _ in range(30)]
        score = scores([(10 + error, "10") for error in errors])
        assert score.accuracy is None and score.mean_absolute_error.value == pytest.approx(mean(map(abs, errors)))
        held += score.mean_absolute_error.low <= 1 <= score.mean_absolute_error.high
    assert 180 <= held <= 198
    assert scores([(1.4, 1), (3.5, 1)], tolerance=0.5).accuracy.value == 0.5


def test_a_share_has_wilsons_interval():
    assert (share_of(81, 263).low, share_of(81, 263).high) == pytest.approx((0.2553, 0.3662), abs=1e-4)
    assert (share_of(0, 20).low, share_of(0, 20).high) == pytest.approx((0, 0.1611), abs=1e-4)


def test_a_keys_newest_label_judges_each_variants_last_answer_before_it():
    judge = Judge(Question())
    for label, key, at_ms in (("new", b'{"id": 1}', 50), ("old", b'{"id":1}', 10), ("x", b"2", 5), (None, b"2", 6)):
        judge.add_label(label, key, at_ms)
    for output, at_ms, variant in (
        ("a", 20, None),
        ("new", 40, None),
        ("b", 51, None),
        ("new", 60, "v2"),
        ("c", 70, "v2"),
    ):
        answer(judge, b'{"schema":{},"payload":{"id":1}}', output, at_ms, variant)
    verdict = judge.verdict()
    assert [(each.variant, each.count, each.accuracy.value) for each in verdict.scores] == [
        ("main", 1, 1),
        ("v2", 1, 1),
    ]
    assert verdict.labels == 1


@pytest.mark.parametrize(
    ("question", "words"),
    [
        ({"label": "label.truht"}, "did you mean `truth`"),
        ({}, "--label gives an object"),
        ({"label": "label.truth"}, "--on gives an object"),
        ({"label": "label.truth", "label_key": "label.truth"}, "none of the 1 labels has the key"),
    ],
)
def test_an_expression_that_finds_nothing_is_an_error_and_no_score(question, words):
    with pytest.raises(InferbusError, match=words):
        scores([({"class": "a"}, {"truth": "a"})], **question)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "text",
    [
        "\r\nid, truth\r\né,1.5\r\n\r\n",
        "sep=;\nid;truth\né;1,5\n;\n",
        'id\ttruth\r"é"\t1.5',
        '{"id": "é", "truth": "1.5"}\r\n\r\n',
        '[\n{"id": "é", "truth": "1.5"}\n]',
    ],
)
def test_a_file_is_read_as_people_save_it(tmp_path, text, encoding):
    (file := tmp_path / "labels").write_bytes(text.encode(encoding))
    assert list(labels_in(file)) == [{"id": "é", "truth": "1.5"}]


@pytest.mark.parametrize(
    "text", ['id,n\n1,"1,250.25"', "id;n\n1;1.250,25", "id;n\n1;1\xa0250,25", "id\tn\n1\t1,250.25"]
)
def test_a_number_with_grouped_thousands_is_a_number(tmp_path, text):
    (file := tmp_path / "labels").write_bytes(text.encode())
    assert list(labels_in(file)) == [{"id": "1", "n": "1250.25"}]


def test_variants_that_have_left_the_config_are_compared_with_each_other_and_with_labels(bus, stub):
    with StubModel() as high:
        high.behaviour = adding(2)
        variants = {"v2": {"share": "50%"}, "v3": {"url": high.url, "shadow": "100%"}, "v4": {"shadow": "100%"}}
        service = bus.forwarder(stub.url, variants=variants).wait_ready()
        for n in range(20):
            bus.queue(rows(n), n, key=f"k{n}")
            bus.queue({"truth": n}, topic=f"{bus.name}.labels", key=f"k{n}")
        bus.flush()
        by_canary = sum(result["variant"] == "v2" for result in bus.results.by_id(20).values())
        bus.watch(bus.topic("shadow")).wait(40)
        service.stop()
    (bus.folder / "inferbus.yaml").write_text(json.dumps({"models": {bus.name: {"url": stub.url}}}))
    (bus.folder / "labels.csv").write_text("id,truth\n" + "".join(f"{n},{n}\n" for n in range(25)))

    def compare(*arguments, **options):
        return bus.run("compare", bus.name, *arguments, **options)

    flags = "--label=label.truth", "--on=output.predictions[0]"
    found = json.loads(compare(f"--labels={bus.name}.labels", *flags, "--json").stdout)["scores"]
    assert [(s["variant"], s["count"], s["accuracy"]["value"], s["mean_absolute_error"]["value"]) for s in found] == [
        ("main", 20 - by_canary, 1, 0), ("v2", by_canary, 1, 0), ("v3", 20, 0, 2), ("v4", 20, 1, 0),
    ]  # fmt: skip
    shown = compare("v3", "v4", "--labels=labels.csv", "--label-key=label.id", *flags).stdout
    assert "100.0% (83.9% to 100.0%)" in shown and "5 of 25 labels match no answer" in shown and "v2" not in shown
    assert json.loads(compare("v2", "--json").stdout)["variant"]["requests"] == by_canary
    assert f"{by_canary} of {by_canary} outputs agree" in compare("v2", "v4").stdout
    assert "0 of 20 outputs agree" in compare("v3", "v4").stdout
    assert "no variant 'v9'" in compare("v9", status=1).stderr
