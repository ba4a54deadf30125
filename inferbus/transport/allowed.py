"""Decides which addresses of a fleet may be called, since any producer can announce one."""

import re
from fnmatch import fnmatchcase
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

from inferbus.transport.addresses import Addresses, split_address
from inferbus.transport.faults import Cause, Fault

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
        return f"{ip} is a link-local or cloud metadata address, which inferbus never calls"
    if patterns is None:
        if ip and not any(ip in network for network in _PRIVATE):
            return f"{ip} is not a private or loopback address; list {address} in reloader.allow_addresses"
        return None
    if not ip_of(address):  # or `10.*` would let in the name 10.example.com
        patterns = [each for each in patterns if not _FOR_IPV4.fullmatch(each)]
    if not any(fnmatchcase(address, each) for each in patterns):
        return "the address is not in reloader.allow_addresses"
    return None


class AllowedAddresses:
    """Gives the IP addresses of an announced `host:port` that may be called. A second lookup could find others."""

    def __init__(self, address: str, patterns: list[str] | None) -> None:
        self._address, self._patterns = address, patterns
        is_address = re.fullmatch(r"[\w.:\[\]-]+:\d{1,5}", address) and split_address(address)[1] < 2**16
        self._addresses = Addresses(*split_address(address)) if is_address else None

    async def look_up(self) -> list[str]:
        """Raises Fault if there is none."""
        if not self._addresses:
            raise Fault(Cause.UNREACHABLE, "the address is not a host and a port")
        if why := refusal(self._patterns, self._address):
            raise Fault(Cause.UNREACHABLE, why)
        await self._addresses.next()
        refusals = {each: refusal(self._patterns, self._address, each) for each in self._addresses.known}
        if not (allowed := [each for each, why in refusals.items() if not why]):
            raise Fault(Cause.UNREACHABLE, str(next(iter(refusals.values()))))
        return allowed
