import pytest

from inferbus.ops.agreement import first_difference


@pytest.mark.parametrize(
    ("ours", "theirs", "path"),
    [
        ({"p": [1, 2.0]}, {"p": [1.05, 2]}, None),
        ({"p": [1, 2]}, {"p": [1, 2.2]}, ".p[1]"),
        ({"p": [1]}, {"p": [1, 2]}, ".p"),
        ({"p": None}, {}, ""),
        (True, 1, ""),
        ("1", 1, ""),
        (10**400, 1.0, ""),
    ],
)
def test_only_numbers_may_differ_and_only_by_the_tolerance(ours, theirs, path):
    difference = first_difference(ours, theirs, 0.1)
    assert (difference and difference[0]) == path
