"""Beside the real seldon-batch-processor, on a real Seldon server."""

import json
import re
import ssl
import subprocess

import aiohttp
import pytest
import trustme
from aiohttp import web

from inferbus.runtime.processes import free_port
from tests.support.environments import environment
from tests.support.stub import StubModel

ROWS = [f"[[{n}, 2, 3.5]]" for n in range(4)]
RAW = [
    json.dumps({"data": {"names": [*"abc"], "ndarray": [[n, 1, 1]]}, "meta": {"tags": {"who": n, "model": "?"}}})
    for n in range(4)
]
FEEDBACK = [json.dumps({"request": {"data": {"ndarray": [[1, 2, 3]]}}, "reward": n / 2}) for n in range(2)]
COMMON = "-d", "dep", "-n", "ns", "--batch-id", "B", "-i", "in.txt"

on_seldon = pytest.mark.xdist_group("seldon")


def lines_of(path):
    return [json.loads(re.sub(r"[0-9a-f-]{36}", "ID", line)) for line in path.read_text().splitlines()]


def ours(bus, lines, *flags, status=0, env=None):
    (bus.folder / "in.txt").write_text("".join(f"{line}\n" for line in lines))
    bus.run("seldon-batch", *COMMON, "-o", "ours.txt", *flags, status=status, env=env)
    return lines_of(bus.folder / "ours.txt")


@pytest.fixture
def gateway(seldon):
    """Stands where Istio would: it records each call and passes it on."""

    async def forward(call):
        url = seldon.http + call.path.removeprefix("/seldon/ns/dep")
        async with aiohttp.request("POST", url, data=call.body, headers={"content-type": "application/json"}) as reply:
            return web.Response(status=reply.status, body=await reply.read(), content_type="application/json")

    with StubModel() as proxy:
        proxy.behaviour = forward
        yield proxy


@on_seldon
@pytest.mark.parametrize(
    ("lines", "flags"),
    [
        (ROWS, ""),
        (ROWS, "-p tensor -s 3 -g ambassador"),
        (ROWS, "-p tftensor"),
        (['"héllo"'], "-a str"),
        (RAW, "-a raw -s 2"),
        (FEEDBACK, "-a raw -m feedback"),
        (ROWS, "--transport grpc -s 2"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_it_makes_the_same_calls_and_writes_the_same_lines(bus, seldon, gateway, lines, flags):
    def calls():
        made = [
            (c.path, "seldon-puid" in c.headers, json.loads(re.sub(rb"[0-9a-f-]{36}", b"ID", c.body)))
            for c in gateway.calls
        ]
        gateway.calls.clear()
        return made

    arguments = "-h", f"127.0.0.1:{seldon.grpc_port if 'grpc' in flags else gateway.port}", *flags.split()
    our_lines, our_calls = ours(bus, lines, *arguments), calls()
    original = environment("seldon") / "seldon-batch-processor", *COMMON, "-o", "theirs.txt", *arguments
    if "tftensor" not in flags:  # it works without TensorFlow, whose import takes seconds
        (bus.folder / "tensorflow.py").write_text("raise ImportError")
    env = bus.env | {"PYTHONPATH": str(bus.folder)}
    subprocess.run(original, env=env, cwd=bus.folder, check=True, capture_output=True, timeout=120)

    assert our_lines == lines_of(bus.folder / "theirs.txt")
    assert our_calls == calls()
    assert not any("status" in line for line in our_lines)


@on_seldon
def test_lines_that_hang_the_original_or_spoil_a_mini_batch_fail_alone(bus, seldon):
    lines = ["\ufeff[[1,2,3]]", "", "[[1,2", "[[1,1,1],[2,2,2]]", "[[-1,2,3]]", "[[1,2]]", "[[4,5,6]]"]
    written = ours(bus, lines, "-s", "3", "-g", "seldon", env={"SELDON_BATCH_HOST": f"127.0.0.1:{seldon.http_port}"})

    assert [line.get("data", {}).get("ndarray") for line in written] == [[[6]], None, [[3], [6]], None, None, [[15]]]
    assert "rows have three numbers" in written[4]["status"]["reason"]
    assert [line["meta"].get("tags", line["meta"])["batch_index"] for line in written] == list(range(6))


def test_with_the_server_down_every_line_fails_and_so_does_the_command(bus):
    written = ours(bus, ROWS, "-h", f"127.0.0.1:{free_port()}", status=1)
    assert ["cannot connect" in line["status"]["reason"] for line in written] == [True] * 4


def test_a_token_turns_tls_on_the_interval_is_kept_and_json_lines_are_tagged(bus):
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    trustme.CA().issue_cert("127.0.0.1").configure_cert(context)
    with StubModel(tls=context) as server:
        server.behaviour = lambda call: web.json_response(call.json)
        flags = "--call-credentials-token", "sesame", "--ssl-verify", "false", "-t", "rest", "-t", "0.5", "-a", "json"
        written = ours(bus, ["{}", "[1]", "2"], "-h", f"127.0.0.1:{server.port}", *flags)

    assert written[1] == {
        "jsonData": [1],
        "meta": {"tags": {"batch_id": "B", "batch_instance_id": "ID", "batch_index": 1}},
    }
    assert server.calls[0].headers["x-auth-token"] == "sesame"
    assert server.calls[2].at - server.calls[0].at >= 0.6
