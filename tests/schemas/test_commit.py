import pytest
from hypothesis import given
from hypothesis import strategies as st

from inferbus_schemas import commit


def test_format_1_keeps_its_meaning():
    assert commit.decode(100, "inferbus/1 100 2,40,1,7") == [range(102, 142), range(143, 150)]
    assert commit.encode(100, [range(102, 142), range(143, 150)]) == "inferbus/1 100 2,40,1,7"


@pytest.mark.parametrize("metadata", [None, "", "bgAB", "inferbus/1 99 1,2", "inferbus/1 100 1", "inferbus/9 100 1,2"])
def test_metadata_that_is_foreign_or_for_another_offset_claims_nothing(metadata):
    assert commit.decode(100, metadata) == []


@given(st.text("0123456789,- ٣", max_size=30))
def test_any_text_decodes_to_ascending_ranges_above_the_offset(text):
    edges = [edge for run in commit.decode(5, f"inferbus/1 5 {text}") for edge in (run.start, run.stop)]
    assert [5, *edges] == sorted([5, *edges])


def test_what_does_not_fit_is_left_out():
    finished = [range(n, n + 1) for n in range(1, 20_000, 2)]
    metadata = commit.encode(0, finished)
    kept = commit.decode(0, metadata)
    assert 4000 < len(metadata) <= 4096
    assert kept == finished[: len(kept)]
