"""Callbacks to hosts that are down, on a fake clock. Only the sockets are not the real ones."""

import asyncio
import json
from collections import Counter

import httpx
import pytest

from inferbus.hooks.callback import CallbackHook
from tests.support.stub import rows


class Receivers:
    """Every host. One with a trouble refuses connections, hangs, or answers with that status."""

    def __init__(self):
        self.troubles = {}
        self.received = Counter()
        self.calls = Counter()

    async def answer(self, request):
        trouble = self.troubles.get(host := request.url.host)
        self.calls[host] += 1
        await asyncio.sleep(1000 if trouble == "hangs" else 0.002)
        if trouble == "refuses":
            raise httpx.ConnectError("Connection refused")
        self.received[host, json.loads(request.content)["id"]] += not trouble
        return httpx.Response(trouble or 200, stream=httpx.ByteStream(b""))

    def count(self, host):
        return sum(at == host for at, _ in +self.received)


@pytest.fixture
def hosts(monkeypatch):
    receivers = Receivers()
    transport = httpx.MockTransport(receivers.answer)
    monkeypatch.setattr(CallbackHook, "_new_client", lambda *_: httpx.AsyncClient(transport=transport))
    return receivers


def serve(sim, model, hosts, **settings):
    sim.forwarder(model, max_batch=64, **settings)
    return sim.watch(sim.topic("hook.callback.dead-letter"))


def send(sim, host, count):
    sim.send_all({f"{host}{n}": rows(n) for n in range(count)}, headers={"inferbus-callback": f"http://{host}/done"})


@pytest.mark.slow
@pytest.mark.parametrize(("trouble", "most_kept"), [("refuses", 0), (503, 0), (401, 0), (500, 40), ("hangs", 40)])
def test_a_long_outage_gives_up_few_callbacks_and_keeps_those(sim, model, hosts, trouble, most_kept):
    hosts.troubles["app"] = trouble
    kept = serve(sim, model, hosts, allow__callbacks=["http://app"])
    send(sim, "app", 200)
    sim.wait(300 if most_kept else 150)
    hosts.troubles.clear()

    sim.until(lambda: hosts.count("app") + len(kept.poll()) == 200, timeout=90)
    assert len(kept.records) <= most_kept and max(hosts.received.values()) == 1


@pytest.mark.slow
@pytest.mark.parametrize("trouble", ["refuses", 500, "hangs"])
def test_a_dead_host_with_a_backlog_holds_up_no_other_and_gets_its_own_when_it_is_back(sim, model, hosts, trouble):
    hosts.troubles["a.teams"] = trouble
    kept = serve(sim, model, hosts, allow__callbacks=["http://*.teams"])
    send(sim, "a.teams", 2500)
    send(sim, "b.teams", 20)

    sim.until(lambda: hosts.count("b.teams") == 20, timeout=6)
    sim.wait(5)
    hosts.troubles.clear()
    sim.until(lambda: hosts.count("a.teams") == 2500)
    assert not kept.poll() and max(hosts.received.values()) == 1


def test_what_waits_too_long_for_a_dead_host_is_kept(sim, model, hosts):
    hosts.troubles["app"] = "refuses"
    kept = serve(sim, model, hosts, allow__callbacks=["http://app"], hooks__give_up_after="1m")
    send(sim, "app", 30)
    sim.wait(55)
    assert not kept.poll()

    assert b"hooks.give_up_after" in kept.wait(30, timeout=15)[0].headers["inferbus-error-message"]
    assert hosts.calls["app"] < 100
