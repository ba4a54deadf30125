"""A gateway in front of a model named `m`."""

import json

import httpx

from tests.support.waiting import wait_for


def configure(bus, **config):
    (bus.folder / "inferbus.yaml").write_text(json.dumps(config))


def start_gateway(bus, *flags, token=None, command=None):
    arguments = "gateway", "--port=0", *flags
    gateway = bus.launch([*command, *arguments]) if command else bus.start(*arguments)
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    gateway.http = httpx.Client(base_url=gateway.url, headers=headers, timeout=90, trust_env=False)
    return gateway.wait_ready()


def serve(bus, url, gateway=(), name="m", others=(), **model):
    """Gives the gateway, once its forwarder is ready too."""
    model = {"url": url, "protocol": "v1", "http_port": 0} | model
    configure(bus, models={name: model}, gateway=dict(gateway), **dict(others))
    forwarder = bus.start("forwarder", name)
    started = start_gateway(bus)
    started.forwarder = forwarder.wait_ready()
    return started


def topic(bus, kind, name="m"):
    return bus.watch(f"{bus.name}.{name}.{kind}")


def wait_for_status(ask, status):
    return wait_for(lambda: (response := ask()).status_code == status and response, f"the status {status}")
