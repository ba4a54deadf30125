"""Decides which addresses the reloader may call, since any producer can announce one. No I/O."""

import re
from fnmatch import fnmatchcase
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

_PRIVATE = (
    *map(ip_network, ("127.0.0.0/8", "10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "::1/128", "fc00::/7")),
    ip_network("100.64.0.0/10"),  # where many clusters put their pods
)
# Clouds hand out credentials on link-local addresses. Alibaba's, and AWS's and Google's for IPv6, are not among those.
_METADATA = tuple(map(ip_network, ("100.100.100.200/32", "fd00:ec2::/32", "fd20:ce::254/128")))
_FOR_IPV4 = re.compile(r"\d+\.[^A-Za-z]*")


def ip_of(address: str) -> IPv4Address | IPv6Address | None:
    """Returns the IP address in a `host:port`, or None if its host is a name."""
    try:
        ip = ip_address(address.rpartition(":")[0].strip("[]"))
    except ValueError:
        return None
    return ip.ipv4_mapped or ip if isinstance(ip, IPv6Address) else ip


def refusal(patterns: list[str] | None, address: str, resolved: str | None = None) -> str | None:
    """Returns why an announced address may not be called. A name is judged again with each address it resolves to."""
    ip = ip_of(resolved or address)
    if ip and (ip.is_link_local or any(ip in network for network in _METADATA)):
        return f"{ip} is a link-local or cloud metadata address, which the reloader never calls"
    if patterns is None:
        if ip and not any(ip in network for network in _PRIVATE):
            return f"{ip} is not a private or loopback address; list {address} in reloader.allow_addresses"
        return None
    if not ip_of(address):  # or `10.*` would let in the name 10.example.com
        patterns = [each for each in patterns if not _FOR_IPV4.fullmatch(each)]
    if not any(fnmatchcase(address, each) for each in patterns):
        return "the address is not in reloader.allow_addresses"
    return None
