import json

import pytest

from inferbus.protocols.usage import usage_in
from inferbus_schemas.result import Usage


@pytest.mark.parametrize(
    ("counts", "expected"),
    [
        ({"prompt_tokens": 7, "completion_tokens": 2, "total_tokens": 9, "details": {"a": 1}}, Usage(7, 2, 9)),
        ({"input_tokens": 7, "output_tokens": 2}, Usage(7, 2, 9)),
        ({"prompt_tokens": 7, "completion_tokens": None, "total_tokens": 7}, Usage(7, 0, 7)),
        ({"prompt_tokens": 7, "completion_tokens": 2, "total_tokens": 50}, Usage(7, 2, 50)),
        ({"prompt_tokens": -1, "completion_tokens": True, "total_tokens": 10**30}, None),
        ("many", None),
        (None, None),
    ],
)
def test_token_counts_are_read_under_either_name_and_odd_ones_are_passed_over(counts, expected):
    assert usage_in(json.dumps({"choices": [], "usage": counts}).encode()) == expected
    assert usage_in(b"[1]") is usage_in(b"\xff") is None
