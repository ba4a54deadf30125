"""The parsers that this project wrote take any bytes: they give a value or their own error, and nothing else.

`make fuzz` runs the same targets under a coverage-guided fuzzer.
"""

import gzip
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from inferbus.kafka.batches import GZIP, ZSTD, inflate
from inferbus.payload.compression import zstd
from inferbus.payload.jsontext import MAX_DEPTH, TooDeep, check_depth
from tests.support.fuzz import TARGETS


@st.composite
def mutated(draw, seeds):
    data = bytearray(draw(st.sampled_from(seeds)))
    pieces = st.binary(max_size=4) | st.sampled_from(
        [b"-1", b"9" * 20, b"1e999", b"null", b"[]", b'"', b"\\ud800", b"0"]
    )
    for _ in range(draw(st.integers(0, 4))):
        at = draw(st.integers(0, len(data)))
        data[at : at + draw(st.integers(0, 6))] = draw(pieces)
    return bytes(data)


@pytest.mark.slow
@pytest.mark.parametrize("name", TARGETS)
@settings(max_examples=250)
@given(data=st.data())
def test_damaged_input_is_parsed_or_refused(name, data):
    target, seeds = TARGETS[name]
    target(data.draw(mutated(seeds)))


@given(st.integers(MAX_DEPTH - 3, MAX_DEPTH + 3), st.text('[]{}"\\a'))
def test_depth_is_counted_outside_strings(depth, text):
    padding = json.dumps(text * 100)
    value = ("[" * (depth - 1) + f"{{{padding}: {padding}}}" + "]" * (depth - 1)).encode()
    if depth > MAX_DEPTH:
        with pytest.raises(TooDeep):
            check_depth(value)
    else:
        assert check_depth(value) is None


@pytest.mark.parametrize(("codec", "compress"), [(GZIP, gzip.compress), (ZSTD, zstd.compress)])
def test_a_batch_in_several_frames_is_inflated_whole_or_not_at_all(codec, compress):
    data = compress(b"aa") + compress(b"bb")
    assert (inflate(codec, data, 4), inflate(codec, data, 3)) == (b"aabb", None)
