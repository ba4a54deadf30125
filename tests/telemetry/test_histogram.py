import prometheus_client
from hypothesis import given
from hypothesis import strategies as st

from inferbus.telemetry.histogram import Histogram
from inferbus.telemetry.metrics import SECONDS


@given(st.lists(st.sampled_from(SECONDS) | st.floats(0, 10_000)))
def test_it_reports_what_the_librarys_own_would(values):
    ours = Histogram("compared", "", ["case"], SECONDS)
    prometheus_client.REGISTRY.unregister(ours)
    theirs = prometheus_client.Histogram("compared", "", ["case"], buckets=SECONDS, registry=None)
    for series in (ours.labels("a"), theirs.labels("a")):
        for value in values:
            series.observe(value)
    (expected,), (found,) = theirs.collect(), ours.collect()
    assert found.samples == expected.samples
