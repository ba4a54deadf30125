"""Where replicas are found. A lookup that fails raises, so that it never reads as an empty fleet."""

import os
import re
import ssl
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Protocol
from urllib.parse import quote, urlsplit

import httpx

from inferbus.config.source import read_text
from inferbus.errors import InferbusError, missing_extra

Found = dict[str, set[str]]  # addresses by fleet

TIMEOUT = 5.0
SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")


class ReplicaSource(Protocol):
    async def look_up(self) -> Found:
        """Raises InferbusError."""


def with_port(host: str, port: int) -> str:
    if host.count(":") > 1 and not host.startswith("["):
        host = f"[{host}]"
    return host if re.search(r":\d+$", host) else f"{host}:{port}"


class HostsFile:
    def __init__(self, path: Path, port: int, ports: Mapping[str, int] = {}) -> None:
        """`ports` has the fleets that use another."""
        self._path, self._port, self._ports = path, port, ports

    async def look_up(self) -> Found:
        found: Found = {}
        for number, line in enumerate(read_text(self._path).splitlines(), start=1):
            if words := re.split(r"[#;]", line)[0].replace(",", " ").split():
                if not (name := re.fullmatch(r"tfs-([^-]+)-(.+)", words[0], re.IGNORECASE)):
                    raise InferbusError(
                        f"{self._path}:{number}: a line starts with tfs-TEAM-PROJECT, and then addresses"
                    )
                port = self._ports.get(fleet := f"{name[1]}/{name[2]}", self._port)
                found.setdefault(fleet, set()).update(with_port(word, port) for word in words[1:])
        if not found:
            raise InferbusError(f"{self._path} names no fleet; to empty one, keep its name with no address")
        return found


class Dns:
    def __init__(self, fleet: str, name: str, port: int, nameserver: str | None) -> None:
        self._fleet, self._name, self._port, self._nameserver = fleet, name, port, nameserver

    async def look_up(self) -> Found:
        try:
            import dns.asyncresolver
            import dns.exception
        except ImportError:
            raise missing_extra("DNS discovery", "reloader") from None
        try:
            resolver = dns.asyncresolver.Resolver(configure=not self._nameserver)
            if self._nameserver:
                server = urlsplit(f"//{with_port(self._nameserver, 53)}")
                resolver.port, resolver.nameservers = server.port or 53, [server.hostname or ""]
            hosts = {(str(record.target), record.port) for record in await _ask(resolver, self._name, "SRV")}
            addresses, twins = set[str](), set[str]()
            for host, port in self._replicas_among(hosts) or [(self._name, self._port)]:
                records = await _ask(resolver, host, "A") or await _ask(resolver, host, "AAAA")
                if not records:
                    raise InferbusError(f"DNS has no address for {host}")
                for record in records:
                    # Kubernetes gives each address of a dual-stack pod a name of its own, such as fd00--1.
                    is_twin = host.startswith(record.address.replace(":", "-")) and ":" in record.address
                    (twins if is_twin else addresses).add(with_port(record.address, port))
        except (dns.exception.DNSException, ValueError) as error:
            raise InferbusError(f"cannot look up {self._name}: {error}") from None
        return {self._fleet: addresses or twins}

    def _replicas_among(self, records: set[tuple[str, int]]) -> set[tuple[str, int]]:
        """Returns the records that are replicas. A name with no `_service` label may list all of a host's ports."""
        hosts = {host for host, _ in records}
        if self._name.startswith("_") or len(hosts) == len(records):
            return records
        if (on_port := {(host, self._port) for host in hosts}) <= records:
            return on_port
        ports = ", ".join(map(str, sorted({port for _, port in records})))
        raise InferbusError(
            f"{self._name} lists several ports for one host ({ports}); give the right one with --port, "
            "or use a name whose records are all replicas, such as _grpc._tcp.NAME"
        )


async def _ask(resolver: Any, name: str, kind: str) -> list[Any]:
    return list(await resolver.resolve(name, kind, search=True, lifetime=TIMEOUT, raise_on_no_answer=False))


class Kubernetes:
    def __init__(self, fleet: str, service: str, port: int, url: str | None, port_name: str = "grpc") -> None:
        self._fleet, self._port, self._url, self._port_name = fleet, port, url, port_name
        self._namespace, _, self._service = service.rpartition("/")

    async def look_up(self) -> Found:
        try:
            slices = (await self._list_slices())["items"]
            addresses = {
                with_port(endpoint["addresses"][0], self._port_among(each.get("ports") or []))
                for each in _of_one_family(slices)
                for endpoint in each.get("endpoints") or []
                # Unready ones too: a replica may not be ready until it has been given its models.
                if not (endpoint.get("conditions") or {}).get("terminating")
            }
        except (httpx.HTTPError, httpx.InvalidURL, OSError, ValueError, LookupError, TypeError) as error:
            raise InferbusError(f"cannot list the EndpointSlices of {self._service}: {error!r}") from None
        if not slices:
            raise InferbusError(f"the Service {self._service} has no EndpointSlices; check its name and namespace")
        return {self._fleet: addresses}

    async def _list_slices(self) -> Any:
        url, headers, trust = self._url, {}, ssl.create_default_context()
        if not url:
            url = "https://" + with_port(
                os.environ["KUBERNETES_SERVICE_HOST"], int(os.environ["KUBERNETES_SERVICE_PORT"])
            )
            headers["authorization"] = f"Bearer {(SERVICE_ACCOUNT / 'token').read_text().strip()}"
            trust.load_verify_locations(SERVICE_ACCOUNT / "ca.crt")
        path = f"/apis/discovery.k8s.io/v1/namespaces/{quote(self._namespace or 'default', safe='')}/endpointslices"
        selector = {"labelSelector": f"kubernetes.io/service-name={self._service}"}
        async with httpx.AsyncClient(verify=trust, timeout=TIMEOUT, trust_env=False) as client:
            response = await client.get(url.rstrip("/") + path, params=selector, headers=headers)
        if response.status_code == 403:
            raise InferbusError(
                f"Kubernetes does not let this account find the Service {self._service}; grant it `list` on "
                f"`endpointslices` in the group `discovery.k8s.io`, in the namespace {self._namespace or 'default'}"
            )
        if response.status_code == 401:
            raise InferbusError("Kubernetes does not accept this account's token; check the pod's service account")
        return response.raise_for_status().json()

    def _port_among(self, ports: list[Any]) -> int:
        numbers = {port.get("name") or "": port for port in ports}
        named = {
            name: each["port"] for name, each in numbers.items() if self._port_name in name and "metrics" not in name
        }
        return int(named.get(self._port_name) or next(iter(named.values()), self._port))


def _of_one_family(slices: list[Any]) -> list[Any]:
    """Returns the IPv4 slices, or else all. A dual-stack Service lists each pod once for each family."""
    return [each for each in slices if each.get("addressType") == "IPv4" and each.get("endpoints")] or slices
