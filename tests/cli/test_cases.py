"""`inferbus test`, and what `batch --dry-run` and `check --sample` share with it."""

import json
from pathlib import Path

import pytest
import yaml
from click.testing import CliRunner

from inferbus.cli.main import main

EXAMPLES = Path(__file__).parents[2] / "examples"
SERVER = {"url": "http://model.invalid", "protocol": "v1"}
MODEL = SERVER | {
    "source": {"topic": "orders", "when": "request.open", "table": True},
    "input": "{instances: [request.n]}",
    "output": "previous.predictions[0]",
    "emit": [
        {"topic": "scored", "value": "{score: output}"},
        {"topic": "failed", "status": "error", "value": "error.code"},
    ],
    "variants": {
        "v2": {"shadow": "1%", "protocol": "http", "input": "{x: request.m}", "output": "previous.y"},
        "v3": {"share": "99%", "input": "{instances: request.many}"},
        "small": {"fallback": True},
    },
}
OPEN = {"key": "k", "event": {"open": True, "n": 1, "m": 2}, "answer": {"predictions": [5]}}


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(config, *arguments, cases=None, status=0):
        Path("inferbus.yaml").write_text(json.dumps(config))
        if cases:
            Path("a.test.yaml").write_text(cases if isinstance(cases, str) else yaml.safe_dump({"cases": cases}))
        done = CliRunner().invoke(main, arguments or ["test"], catch_exceptions=False)
        assert done.exit_code == status, done.output
        return done.output

    return run


def test_a_models_cases_go_through_its_filter_variants_fallback_and_emits(run):
    scored = [{"topic": "scored", "key": "k", "value": {"score": 5.0}}]
    deleted = {"status": "skipped", "input": None, "emitted": [{"topic": "scored", "key": "k", "value": None}]}
    cases = [
        OPEN | {"expect": {"input": {"instances": [1]}, "output": 5, "emitted": scored}},
        OPEN | {"variant": "v2", "answer": {"y": 5}, "expect": {"input": {"x": 2}, "emitted": scored}},
        OPEN | {"fails": {"m": "boom"}, "expect": {"inputs": {"m/small": {"instances": [1]}}, "output": 5}},
        OPEN | {"answer": {}, "expect": {"error": "no field `predictions`", "emitted": [{"topic": "failed"}]}},
        {"key": "k", "event": {"open": False}, "expect": deleted},
        {"key": "k", "event": None, "expect": deleted},
        {"request": {"n": 3}, "expect": {"input": {"instances": [3]}}},
        {"request": {"n": 3}, "answer": {"predictions": [1]}, "expect": {"emitted": []}},
    ]
    assert run({"models": {"m": MODEL}}, cases=cases).endswith("8 passed, 0 failed\n")


@pytest.mark.parametrize(
    ("case", "words"),
    [
        (
            OPEN | {"expect": {"emitted": [{"topic": "scored", "value": {"score": 6}}]}},
            '-      "score": 6\n       +      "score": 5',
        ),
        (OPEN | {"expect": {"emitted": []}}, '+    "topic": "scored"'),
        (OPEN | {"expect": {"input": {"instances": [True]}}}, "the input of m (- expected, + actual)"),
        (
            OPEN | {"answer": {}, "expect": {"input": {"instances": [1]}}},
            "its status is error, not ok; invalid_request",
        ),
        (OPEN | {"expect": {"error": "x"}}, "its status is ok, not error"),
        (OPEN | {"variant": "v3", "expect": {"output": 5}}, "the variant v3 failed"),
        (OPEN | {"variant": "v9", "expect": {"output": 5}}, "m has no variant v9"),
        (OPEN | {"answers": {"n": 1}, "expect": {"output": 5}}, "no model is named n"),
        ({"event": {"open": True}, "expect": {"output": 5}}, "there is no answer for m"),
        (OPEN | {"expect": {"ouput": 5}}, "did you mean `output`?"),
        (OPEN | {"expect": {}}, "nothing would be tested"),
    ],
)
def test_a_case_that_does_not_hold_fails_with_its_line_and_the_reason(run, case, words):
    model = MODEL | {"variants": MODEL["variants"] | {"v3": {"share": "9%", "input": "request.many"}}}
    shown = run({"models": {"m": model}}, cases=[case], status=1)
    assert words in shown and "a.test.yaml:" in shown


def test_a_pipeline_runs_its_branches_items_and_skips_and_checks_an_emitted_schema_with_no_registry(run):
    Path("out.avsc").write_text(json.dumps({"type": "array", "items": "int"}))
    stages = [
        {"name": "look", "parallel": [SERVER | {"name": "a"}, SERVER | {"name": "b", "optional": True}]},
        SERVER | {"name": "never", "when": "b"},
        SERVER | {"name": "items", "each": "a.parts", "input": "{instances: [item]}", "output": "items[].n"},
    ]
    emit = [{"topic": "out", "format": "avro", "schema": "out.avsc"}, {"topic": "other", "format": "protobuf"}]
    pipeline = {"stages": stages, "source": {"topic": "in", "format": "avro"}, "emit": emit}
    cases = """
model: p
x-usual: &usual
  event: {instances: [{day: 2026-01-02, no: no, price: 1.50, gap: null, text: "${HOME}"}]}
  fails: {b: down}
cases:
  - <<: *usual
    answers: {a: {parts: [7, 8]}, items: [{n: 1}, {n: 2}]}
    expect:
      inputs:
        b: {instances: [{day: "2026-01-02", no: "no", price: 1.5, gap: null, text: "${HOME}"}]}
        never: null
        items: [{instances: [7]}, {instances: [8]}]
      emitted: [{topic: out, value: [1, 2]}, {topic: other, value: [1, 2]}]
  - <<: *usual
    answers: {a: {parts: [7]}, items: [{n: one}]}
    expect: {error: does not fit the schema of out-value, emitted: []}
"""
    config = {
        "schema_registry": {"url": "http://registry.invalid"},
        "pipelines": {"p": pipeline},
        "models": {"m": SERVER},
    }
    assert run(config, cases=cases).endswith("2 passed, 0 failed\n")


def test_a_budget_holds_up_no_case(run):
    llm = {"protocol": "openai", "prompt": {"user": "{{ item }}"}, "tokens_per_minute": 1, "requests_per_minute": 1}
    config = {"pipelines": {"p": {"stages": [SERVER | llm | {"name": "s", "each": "request"}]}}}
    case = {"request": [1, 2], "answer": ["a", "b"], "expect": {"output": ["a", "b"]}}
    assert run(config, cases=[case]).endswith("1 passed, 0 failed\n")


@pytest.mark.parametrize("model", [{"fleet": "risk/fraud", "protocol": "v2"}, {"mlflow": "models:/churn@champion"}])
def test_a_case_needs_no_fleet_and_no_registry(run, model):
    case = {"request": {"inputs": []}, "answer": {"outputs": [1]}, "expect": {"output": {"outputs": [1]}}}
    assert run({"models": {"m": model}}, cases=[case]).endswith("1 passed, 0 failed\n")


def test_a_table_emits_each_item_with_its_headers(run):
    emit = {"topic": "items", "each": "output", "headers": {"by": "variant"}}
    emitted = [{"topic": "items", "key": f"k#{n}", "value": 7 + n, "headers": {"by": "main"}} for n in range(2)]
    case = OPEN | {"answer": {"predictions": [[7, 8]]}, "expect": {"emitted": emitted}}
    assert run({"models": {"m": MODEL | {"emit": emit}}}, cases=[case]).endswith("1 passed, 0 failed\n")


@pytest.mark.parametrize("file", sorted(EXAMPLES.glob("*/inferbus.test.yaml")), ids=lambda file: file.parent.name)
def test_the_examples_pass_their_own_cases(file, monkeypatch):
    monkeypatch.chdir(file.parent)
    done = CliRunner().invoke(main, ["test"], catch_exceptions=False)
    assert done.exit_code == 0, done.output


def test_a_dry_run_shows_what_the_config_and_each_variant_make_of_a_row_and_fails_with_an_expression(run):
    Path("in.jsonl").write_text('{"n": 1, "m": 2, "many": [1]}\n{"n": 1, "m": 2, "many": [3, 4]}\n')
    job, config = ("batch", "m", "-i", "in.jsonl", "--dry-run"), {"models": {"m": MODEL}}
    assert [line for line in run(config, *job).splitlines() if line.startswith("  ")][-5:] == [
        '  model   {"instances":[1]}',
        '  model   m/v2: {"x":2}',
        '  model   {"instances":[1]}',
        '  model   m/v2: {"x":2}',
        '  model   m/v3: {"instances":[3,4]}',
    ]
    for changes in ({"input": "request.gone"}, {"variants": {"v2": {"shadow": "1%", "input": "request.gone"}}}):
        assert "`request` has no field `gone`" in run({"models": {"m": MODEL | changes}}, *job, status=1)
    assert "--body found nothing" in run({}, *job, "--body=request.gone", status=1)


def test_a_dry_run_shows_branches_and_items_and_an_optional_one_that_fails(run):
    Path("in.jsonl").write_text('{"many": [3, 4], "none": []}\n')
    items = SERVER | {"input": "{instances: [item]}"}
    branches = [items | {"name": "a", "each": "request.many"}, items | {"name": "b", "each": "request.none"}]
    job = "batch", "p", "-i", "in.jsonl", "--dry-run"
    shown = run({"pipelines": {"p": {"stages": [{"name": "s", "parallel": branches}]}}}, *job)
    assert 'a, item 1 of 2: {"instances":[3]}' in shown and "b is skipped, since it has no items" in shown
    branches.append(SERVER | {"name": "c", "optional": True, "input": "request.gone"})
    assert "branch c: " in run({"pipelines": {"p": {"stages": [{"name": "s", "parallel": branches}]}}}, *job, status=1)
