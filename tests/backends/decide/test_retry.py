from random import Random

from inferbus.backends.decide.retry import RetryPolicy
from inferbus.config.step import RetrySettings
from inferbus.transport.faults import Cause, Fault
from tests.support.requests import make_attempt


def test_backoff_doubles_with_jitter_up_to_its_cap_and_yields_to_retry_after():
    policy = RetryPolicy(RetrySettings(backoff="1s", max_backoff="5s", max_retry_after="1m"), Random(0))
    request = make_attempt(0)
    for request.failures, longest in [(1, 1), (2, 2), (3, 4), (4, 5), (5000, 5)]:
        delays = {policy.delay(request, Fault(Cause.FAILED, "")) for _ in range(20)}
        assert len(delays) == 20
        assert longest / 2 <= min(delays) <= max(delays) <= longest
    assert policy.delay(request, Fault(Cause.OVERLOADED, "", retry_after=30)) == 30
    assert policy.delay(request, Fault(Cause.OVERLOADED, "", retry_after=1e9)) == 60
