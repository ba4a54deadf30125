"""Which addresses the reloader may call. Nothing here connects to one."""

import pytest

from inferbus.transport.allowed import refusal

PRIVATE = [
    "127.0.0.1",
    "10.1.2.3",
    "172.31.0.1",
    "192.168.0.1",
    "100.64.0.1",
    "[::1]",
    "[fd12::1]",
    "[::ffff:10.0.0.1]",
]
PUBLIC = ["203.0.113.7", "172.32.0.1", "[2001:db8::1]", "[::ffff:203.0.113.7]"]
NEVER = ["169.254.1.1", "[fe80::1]", "[::ffff:169.254.1.1]", "[::ffff:a9fe:101]", "100.100.100.200", "[fd00:ec2::254]"]


@pytest.mark.parametrize("host", PRIVATE + PUBLIC + NEVER)
@pytest.mark.parametrize(("patterns", "allowed"), [(None, PRIVATE), (["*"], PRIVATE + PUBLIC)])
def test_an_address_is_judged_alike_whether_it_is_announced_or_resolved(host, patterns, allowed):
    assert (refusal(patterns, f"{host}:8500") is None) == (host in allowed)
    assert (refusal(patterns, "tfs.example:8500", f"{host}:8500") is None) == (host in allowed)


def test_patterns_replace_the_default_and_one_for_numbers_lets_in_no_name():
    patterns = ["10.*", "*.models.svc:8500"]
    addresses = ["10.0.0.1:1", "a.models.svc:8500", "a.models.svc:1", "127.0.0.1:1", "10.example.com:1"]
    assert [each for each in addresses if not refusal(patterns, each)] == addresses[:2]
