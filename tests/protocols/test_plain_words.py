import errno

from inferbus.transport.faults import Cause, Fault
from inferbus.transport.http import in_plain_words


def test_an_errors_words_are_found_in_a_chain_that_is_a_ring_or_that_goes_on_to_an_earlier_failure():
    outer, inner = RuntimeError("a wrapper"), ConnectionRefusedError(errno.ECONNREFUSED, "as a library has it")
    outer.__cause__ = inner
    for beneath in (outer, inner, Fault(Cause.LOST, "an earlier call broke")):
        inner.__context__ = beneath
        assert in_plain_words(outer) == "Connection refused"
