import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from inferbus.payload import jsontext

text = st.text(st.sampled_from('aNI"\\\n\ud83d\ude00é')) | st.sampled_from(["NaN", "-Infinity", "\\ud800"])
values = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**80), 2**80) | st.floats() | text,
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(text, inner, max_size=4),
    max_leaves=10,
)


@given(st.lists(values))
def test_cutting_and_splicing_changes_no_byte(items):
    written = json.dumps(items, separators=(",", ":")).encode()
    assert jsontext.encode(jsontext.decode(written, jsontext.ARRAY)) == written


@given(values)
def test_a_strict_line_quotes_only_bare_nan_and_infinity(value):
    written = json.dumps(value, indent=1)
    line = jsontext.strict_line(written.encode())
    assert b"\n" not in line
    assert json.loads(line, parse_constant=pytest.fail) == json.loads(written, parse_constant=str)


@given(st.text('[]{}",:\\u0dNa1.e- ', max_size=12) | st.sampled_from(["{NaN:1}", '"NaN', "-NaN"]))
def test_it_accepts_what_pythons_parser_accepts(written):
    try:
        json.loads(written)
    except ValueError:
        with pytest.raises(jsontext.NotJson):
            jsontext.decode(written.encode(), jsontext.ANY)
    else:
        jsontext.decode(written.encode(), jsontext.ANY)


@given(values)
def test_what_is_dumped_reads_back_as_pythons_own_text_does(value):
    assert json.dumps(json.loads(jsontext.dumps(value))) == json.dumps(json.loads(json.dumps(value)))
