import jmespath
from hypothesis import given, settings
from hypothesis import strategies as st

from inferbus.step.compiler import compile_node

NAMES = st.sampled_from("ab")
VALUES = st.recursive(
    st.sampled_from([None, True, False, 0, 1, -1, 0.0, 2.5, "", "a", "b"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(NAMES, inner),
    max_leaves=10,
)
FORMS = (
    "{0}.{name}",
    "{0}[0]",
    "{0}[-2]",
    "{0}[*].{name}",
    "{0}[?{1}]",
    "({0} | {1})",
    "[{0}, {1}]",
    "{{a: {0}, b: {1}}}",
)
FORMS += tuple(f"({{0}} {operator} {{1}})" for operator in ("||", "&&", "==", "!=", "<", ">="))
FORMS += "(!{0})", "length({0})", "not_null({0}, {1})", "merge({0}, {{a: {1}}})", "max_by({0}, &{name})"
EXPRESSIONS = st.recursive(
    NAMES | st.sampled_from(["@", "`1`", "`0`", "'a'", "`null`", "`[]`"]),
    lambda inner: st.builds(
        lambda form, name, *parts: form.format(*parts, name=name), st.sampled_from(FORMS), NAMES, inner, inner
    ),
    max_leaves=6,
)


def outcome(search, value):
    try:
        return repr(search(value))
    except (TypeError, ValueError):
        return "fails"


@settings(max_examples=500)
@given(EXPRESSIONS, st.dictionaries(NAMES, VALUES))
def test_a_compiled_expression_gives_what_jmespath_does(text, value):
    parsed = jmespath.compile(text)
    assert outcome(compile_node(parsed.parsed), value) == outcome(parsed.search, value)
