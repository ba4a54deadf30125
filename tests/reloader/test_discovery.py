import asyncio
import json
import socket
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import dns.message
import dns.rcode
import dns.rdatatype
import dns.rrset
import pytest

from inferbus.errors import InferbusError
from inferbus_reloader.discovery import sources
from tests.support.waiting import wait_for


@pytest.fixture
def events(bus):
    """The discovery events so far, once there are that many."""
    bus.env["INFERBUS_KAFKA__PREFIX"] = bus.name
    watcher = bus.watch(f"{bus.name}.fleets.discovery")
    return lambda count: [tuple(record.json.values()) for record in watcher.wait(count)]


def test_a_hosts_file_is_followed_and_one_that_cannot_be_read_is_not_an_empty_fleet(bus, events):
    def write(text):
        (bus.folder / "next").write_bytes(text.encode("utf-8-sig"))
        (bus.folder / "next").replace(bus.folder / "hosts")

    write("# fleets\r\ntfs-risk-card-fraud 127.0.0.1 127.0.0.2:9000 ; old 127.0.0.9\r\n")
    discover = bus.start("discover", "--hosts-file=hosts", "--interval=20ms")
    assert events(2) == [("risk/card-fraud", "127.0.0.1:8500", "up"), ("risk/card-fraud", "127.0.0.2:9000", "up")]
    for text, words in (("", "names no fleet"), ("127.0.0.1 localhost", "hosts:1: a line starts with")):
        write(text)
        discover.wait_for_log(words)
    write("tfs-risk-card-fraud 127.0.0.1 ::1")
    assert events(4)[2:] == [("risk/card-fraud", "[::1]:8500", "up"), ("risk/card-fraud", "127.0.0.2:9000", "down")]


def test_dns_gives_srv_records_or_else_addresses_and_a_failure_removes_nothing(bus, events):
    zone = {
        ("_grpc.a.test.", "SRV"): ["0 0 9000 one.a.test."],
        ("one.a.test.", "A"): ["127.0.0.1"],
        ("b.test.", "A"): ["127.0.0.2", "127.0.0.3"],
    }
    failing = threading.Event()

    def serve(listener):
        while (received := listener.recvfrom(512))[0]:
            reply = dns.message.make_response(dns.message.from_wire(received[0]))
            name, kind = reply.question[0].name.to_text(), dns.rdatatype.to_text(reply.question[0].rdtype)
            if failing.is_set():
                reply.set_rcode(dns.rcode.SERVFAIL)
            elif (name, kind) in zone:
                reply.answer.append(dns.rrset.from_text(name, 0, "IN", kind, *zone[name, kind]))
            listener.sendto(reply.to_wire(), received[1])

    with socket.socket(type=socket.SOCK_DGRAM) as listener:
        listener.bind(("127.0.0.1", 0))
        (server := threading.Thread(target=serve, args=[listener], daemon=True)).start()
        nameserver = f"--nameserver=127.0.0.1:{listener.getsockname()[1]}"
        discover = bus.start("discover", "--dns=t/a=_grpc.a.test.", "--dns=t/b=b.test.", nameserver, "--interval=20ms")
        assert sorted(events(3)) == [
            ("t/a", "127.0.0.1:9000", "up"),
            ("t/b", "127.0.0.2:8500", "up"),
            ("t/b", "127.0.0.3:8500", "up"),
        ]
        failing.set()
        discover.wait_for_log("cannot look up b.test")
        zone["b.test.", "A"] = ["127.0.0.2"]
        failing.clear()
        assert events(4)[3:] == [("t/b", "127.0.0.3:8500", "down")]
        assert discover.stop() == 0
        listener.sendto(b"", listener.getsockname())
        server.join()


def test_endpoint_slices_give_every_pod_that_is_not_ending(bus, events):
    endpoints = [
        {"addresses": ["127.0.0.1"], "conditions": {"ready": False}},
        {"addresses": ["127.0.0.2"], "conditions": {"terminating": True}},
    ]
    answer, paths = {"status": 200}, []

    class Api(BaseHTTPRequestHandler):
        def do_GET(self):
            paths.append(self.path)
            ports = [{"name": "http", "port": 8501}, {"name": "grpc", "port": 9000}]
            self.send_response(answer["status"])
            self.end_headers()
            self.wfile.write(json.dumps({"items": [{"endpoints": endpoints, "ports": ports}]}).encode())

    with HTTPServer(("127.0.0.1", 0), Api) as api:
        threading.Thread(target=api.serve_forever, daemon=True).start()
        flags = "discover", "--kubernetes=t/a=models/tfs", f"--kubernetes-url=http://127.0.0.1:{api.server_port}"
        bus.start(*flags, "--interval=20ms")
        assert events(1) == [("t/a", "127.0.0.1:9000", "up")]
        answer["status"] = 403
        assert "grant it `list` on `endpointslices`" in bus.run(*flags, "--once", status=1).stderr
        assert len(events(1)) == 1
        endpoints.clear()
        answer["status"] = 200
        assert wait_for(lambda: events(2))[1] == ("t/a", "127.0.0.1:9000", "down")
        api.shutdown()
    assert (
        paths[0]
        == "/apis/discovery.k8s.io/v1/namespaces/models/endpointslices?labelSelector=kubernetes.io%2Fservice-name%3Dtfs"
    )


@pytest.mark.parametrize(
    ("name", "records", "expected"),
    [
        ("tfs", ["8500 a", "8501 a", "8500 b", "8501 b"], {"127.0.0.1:8500", "127.0.0.2:8500"}),
        ("tfs", ["9000 a", "9001 b"], {"127.0.0.1:9000", "127.0.0.2:9001"}),
        ("tfs", ["9000 a", "9001 a"], None),
        ("_grpc._tcp.tfs", ["8500 a", "8600 a"], {"127.0.0.1:8500", "127.0.0.1:8600"}),
        ("_grpc._tcp.tfs", ["8500 a", "8500 fd00--1"], {"127.0.0.1:8500"}),
        ("_grpc._tcp.tfs", ["8500 fd00--1"], {"[fd00::1]:8500"}),
        ("_grpc._tcp.tfs", ["8500 a", "8500 c"], {"127.0.0.1:8500", "[fd00::3]:8500"}),
    ],
)
def test_srv_records_give_each_replica_once(name, records, expected, monkeypatch):
    zone = {
        (name, "SRV"): [f"0 0 {record}.test." for record in records],
        ("a.test.", "A"): ["127.0.0.1"],
        ("a.test.", "AAAA"): ["fd00::1"],
        ("b.test.", "A"): ["127.0.0.2"],
        ("c.test.", "AAAA"): ["fd00::3"],
        ("fd00--1.test.", "AAAA"): ["fd00::1"],
    }

    async def ask(resolver, name, kind):
        return list(dns.rrset.from_text(name, 0, "IN", kind, *zone.get((name, kind), ())))

    monkeypatch.setattr(sources, "_ask", ask)
    source = sources.Dns("t/a", name, 8500, "127.0.0.1:1")
    if expected:
        assert asyncio.run(source.look_up()) == {"t/a": expected}
    else:
        with pytest.raises(InferbusError, match=r"several ports for one host \(9000, 9001\).*--port"):
            asyncio.run(source.look_up())


@pytest.mark.parametrize(("families", "address"), [(["IPv6", "IPv4"], "127.0.0.1:9000"), (["IPv6"], "[::1]:9000")])
def test_a_dual_stack_pod_is_one_replica(families, address, monkeypatch):
    addresses = {"IPv4": "127.0.0.1", "IPv6": "::1"}
    ports = [{"name": "grpc-web", "port": 8080}, {"name": "grpc", "port": 9000}]

    async def list_slices(self):
        slices = [{"addressType": each, "endpoints": [{"addresses": [addresses[each]]}]} for each in families]
        return {"items": [each | {"ports": ports} for each in slices]}

    monkeypatch.setattr(sources.Kubernetes, "_list_slices", list_slices)
    assert asyncio.run(sources.Kubernetes("t/a", "tfs", 8500, "http://127.0.0.1:1").look_up()) == {"t/a": {address}}


def test_triton_and_mlserver_are_announced_on_their_http_ports(bus, monkeypatch):
    async def list_slices(_):
        ports = [{"name": name, "port": port} for name, port in (("http-metrics", 2), ("grpc", 3), ("http-api", 4))]
        return {"items": [{"ports": ports, "endpoints": [{"addresses": ["127.0.0.1"]}]}]}

    monkeypatch.setattr(sources.Kubernetes, "_list_slices", list_slices)
    source = sources.Kubernetes("t/a", "triton", 8000, "http://127.0.0.1:1", "http")
    assert asyncio.run(source.look_up()) == {"t/a": {"127.0.0.1:4"}}

    (bus.folder / "hosts").write_text("".join(f"tfs-t-{name} 127.0.0.1\n" for name in "abc"))
    fleets = '--set=reloader.fleets={"t/a": {"server": "triton"}, "t/b": {"server": "mlserver"}}'
    bus.run("discover", "--hosts-file=hosts", "--once", fleets, env={"INFERBUS_KAFKA__PREFIX": bus.name})
    events = bus.watch(f"{bus.name}.fleets.discovery").wait(3)
    assert {each.json["fleet"]: each.json["address"][-4:] for each in events} == {
        "t/a": "8000",
        "t/b": "8080",
        "t/c": "8500",
    }
