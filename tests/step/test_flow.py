import json

import jmespath
import pytest
from hypothesis import given
from hypothesis import strategies as st

from inferbus.config.pipeline import PipelineSettings
from inferbus.errors import ConfigError
from inferbus.protocols.base import Reply
from inferbus.step.expressions import Expression, prune
from inferbus.step.flow import Flow

TENSORS = [{"name": n, "shape": [1], "datatype": "FP32", "data": [1.5], "parameters": {"a": 1}} for n in "xy"]


def flow(*stages, **settings):
    named = [{"name": name, "url": "http://m", **stage} for name, stage in zip("abc", stages, strict=False)]
    return Flow("p", PipelineSettings(stages=named, **settings))


def body(value):
    return Reply(json.dumps(value).encode(), "application/json")


@pytest.mark.parametrize(
    ("output", "following"),
    [
        ({"predictions": [10**30], "model": "a"}, {"instances": [10**30]}),
        ({"model_name": "a", "outputs": TENSORS}, {"inputs": TENSORS}),
        ({"data": {"ndarray": [[1]]}, "meta": {}}, {"data": {"ndarray": [[1]]}}),
        ({"data": [1], "model": "a"}, {"data": [1], "model": "a"}),
        ([1, 2], [1, 2]),
    ],
)
def test_by_default_an_output_becomes_the_next_input(output, following):
    hop = flow({}, {}).leave(0, {}, body(output))
    assert (hop.stage, json.loads(hop.body.body), hop.carried) == (1, following, {})


def test_only_what_later_stages_read_is_carried():
    pipeline = flow({}, {"input": "a.big"}, {"input": "[request.user.id, a.score, previous]"})
    carried = {"request": {"user": {"id": 7, "name": "n"}, "image": "…"}}
    hop = pipeline.leave(0, carried, body({"big": [1], "score": 0.5}))
    assert hop.carried == {"request": {"user": {"id": 7}}, "a": {"score": 0.5}}
    last = pipeline.leave(1, hop.carried, body("b"))
    assert json.loads(last.body.body) == [7, 0.5, "b"]


@pytest.mark.parametrize(
    ("stage", "words"),
    [
        ({"input": "{a: "}, "pipelines.p.b.input: "),
        ({"input": "previus.x"}, "did you mean `previous`"),
        ({"when": "c.ok"}, "nothing is named `c` at this point"),
        ({"when": "lenght(a)"}, "did you mean `length`"),
        ({"output": "length(a, b)"}, "takes 1 arguments"),
    ],
)
def test_expressions_are_checked_at_start(stage, words):
    with pytest.raises(ConfigError, match=words):
        flow({}, stage, {})


names = st.sampled_from("xyz")
documents = st.recursive(
    st.integers(0, 2), lambda inner: st.lists(inner, max_size=2) | st.dictionaries(names, inner), max_leaves=12
)
FORMS = [
    "{}.{n}",
    "{}[0]",
    "{}[*].{n}",
    "{}.*",
    "{}[]",
    "{}[?{n}]",
    "[{}, {}]",
    "({} || {})",
    "({} | {n})",
    "to_array({})",
]
FORMS += ["{}.{{k: {n}}}", "({} == {})", "{}.[{n}, @]", "{}.type(@)", "{}.not_null({n}, `1`)"]
expressions = st.recursive(
    names | st.just("@"),
    lambda inner: st.builds(lambda form, a, b, n: form.format(a, b, n=n), st.sampled_from(FORMS), inner, inner, names),
    max_leaves=8,
)


@given(expressions, st.fixed_dictionaries(dict.fromkeys("xyz", documents)))
def test_pruning_never_changes_what_an_expression_gives(text, document):
    pruned = prune(document, Expression(text, "here", "xyz").paths)
    assert jmespath.search(text, pruned) == jmespath.search(text, document)


def test_an_expression_may_take_everything_that_is_known():
    hop = flow({"output": "{all: @}"}, output="keys(@)").leave(0, {"request": 1}, body(2))
    assert json.loads(hop.body.body) == ["request", "previous", "a"]
