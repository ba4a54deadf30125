import json
import time
from random import Random

from aiohttp import web

from tests.support.stub import StubModel, failure, rows
from tests.support.waiting import wait_for


def replayed(bus, *options, status=0):
    lines = map(json.loads, bus.run("replay", bus.name, "--json", *options, status=status).stdout.splitlines())
    return [line["id"] for line in lines if not line["skipped"]]


def send_letter(bus, id, source, value=b"{}", message="no", **options):
    headers = {"inferbus-error-code": "model_error", "inferbus-error-message": message, "inferbus-source": source}
    bus.queue(value, id, headers=headers, topic=bus.topic("dead-letter"), **options)


def test_each_letter_is_sent_once_whatever_the_filters(bus):
    bus.create(bus.requests)
    for n in range(12):
        old = {"timestamp": round(time.time() - 7200) * 1000} if n < 6 else {}
        send_letter(bus, n, f"{bus.requests}-0-{n}", message="Out of memory" if n % 2 else "other", **old)
    bus.flush()

    assert replayed(bus, "--match=OUT OF", "--since=1h", "--limit=2") == ["7", "9"]
    assert replayed(bus, "--dry-run", "--match=out of") == ["1", "3", "5", "11"]
    assert replayed(bus, "--id=4") == ["4"]
    assert replayed(bus, "--rate=5") == ["0", "1", "2", "3", "5", "6", "8", "10", "11"]
    assert replayed(bus) == []
    requests = bus.watch(bus.requests).to_the_end()
    assert sorted(int(record.id) for record in requests) == list(range(12))
    assert requests[-1].timestamp - requests[3].timestamp >= 800  # 1,600, less any delay of the first write
    assert len(replayed(bus, "--all")) == 12


def test_with_no_config_a_letter_goes_to_the_topic_that_the_group_reads_and_no_tombstone_does(bus, stub):
    customers, payments = f"{bus.name}-customers", f"{bus.name}-payments"
    bus.create(customers, cleanup_policy="compact")
    bus.create(payments)
    stub.behaviour = lambda call: failure(400)
    bus.send(None, "tombstone", topic=customers, key=b"alice")
    bus.send(rows(1), "bad", topic=customers, key=b"alice")
    forwarder = bus.forwarder(stub.url, topics__requests=customers, control="false")
    bus.dead_letters.wait(2)
    forwarder.stop()
    send_letter(bus, "foreign", f"{payments}-0-0")
    bus.flush()

    assert replayed(bus, status=1) == ["bad"]
    assert [record.id for record in bus.watch(customers).to_the_end()] == ["tombstone", "bad", "bad"]
    assert not bus.watch(payments).to_the_end() and not bus.exists(bus.requests)
    again = bus.run("replay", bus.name, status=1)
    assert again.stdout.startswith("foreign\tskipped") and "0 were sent, and 1 skipped" in again.stderr


def test_a_letter_that_is_refused_or_points_to_another_request_holds_up_no_other(bus):
    bus.create(bus.requests, max_message_bytes=1000)
    bus.send(rows(1), "newer")
    send_letter(bus, "large", f"{bus.requests}-0-5", value=Random(1).randbytes(5000))
    pointer = {"inferbus-source": f"{bus.requests}-0-0", "inferbus-omitted": "true"}
    bus.queue(None, "older", headers=pointer, topic=bus.topic("dead-letter"))
    send_letter(bus, "small", f"{bus.requests}-0-6")
    bus.flush()

    assert (replayed(bus, status=1), replayed(bus, status=1)) == (["small"], [])
    assert [record.id for record in bus.watch(bus.requests).to_the_end()] == ["newer", "small"]


def test_what_a_hook_gave_up_on_is_kept_and_sent_again(bus, stub):
    with StubModel() as receiver:
        receiver.behaviour = lambda call: failure(500)
        bus.send_all({n: rows(n) for n in range(2)})
        bus.send(rows(2), 2, headers={"inferbus-callback": f"{receiver.url}?token=secret"})
        hooks = {"callback": {"url": receiver.url}, "attempts": 2, "backoff": "10ms"}
        forwarder = bus.forwarder(stub.url, hooks=hooks, allow__callbacks=[receiver.url])
        forwarder.wait_metric("inferbus_hook_outcomes_total", 3, status="failed")
        assert "secret" not in repr(bus.watch(bus.topic("hook.callback.dead-letter")).wait(3))
        causes = json.loads(bus.run("errors", bus.name, "--hook=callback", "--json").stdout)
        assert sum(each["count"] for each in causes if "Internal Server Error" in each["message"]) == 3
        assert "did you mean `callback`?" in bus.run("replay", bus.name, "--hook=calback", status=1).stderr
        receiver.behaviour = lambda call: web.Response()

        assert sorted(replayed(bus, "--hook=callback")) == ["0", "1", "2"]
        wait_for(lambda: forwarder.metric("inferbus_hook_outcomes_total", status="ok") == 3)
        assert (replayed(bus, "--hook=callback"), len(stub.calls)) == ([], 3)
        assert [call.path for call in receiver.calls].count("/?token=secret") == 3


def test_a_dead_hosts_callbacks_wait_on_their_own_topic_while_anothers_go_on(bus, stub):
    with StubModel() as dead, StubModel() as live:
        dead.stop()
        dead.behaviour = live.behaviour = lambda call: web.Response()
        bus.send_all({n: rows(n) for n in range(1200)}, headers={"inferbus-callback": dead.url})
        bus.send(rows(1), "live", headers={"inferbus-callback": live.url})
        bus.forwarder(stub.url, max_batch=64, allow__callbacks=[dead.url, live.url])
        wait_for(lambda: live.calls)
        wait_for(lambda: "Connection refused" in bus.run("status", bus.name).stdout)
        dead.start()

        wait_for(lambda: len(dead.calls) >= 1200)
        assert len({call.json["id"] for call in dead.calls}) == 1200
