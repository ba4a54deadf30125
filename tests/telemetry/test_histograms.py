from hypothesis import given
from hypothesis import strategies as st

from inferbus.telemetry.metrics import BulkHistogram


@given(st.lists(st.integers(0, 9)))
def test_observing_many_values_is_observing_each(values):
    bulk, single = (BulkHistogram("h", "", buckets=(1, 2, 4), registry=None) for _ in range(2))
    bulk.observe_all(values)
    for value in values:
        single.observe(value)
    counted = [[s for s in each.collect()[0].samples if s.name != "h_created"] for each in (bulk, single)]
    assert counted[0] == counted[1]
