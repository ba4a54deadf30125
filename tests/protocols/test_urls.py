"""Where calls and probes go, for a URL with a path or a query."""

import pytest
from aiohttp import web

from tests.support.stub import StubModel, rows

ANSWER = {"predictions": [1], "outputs": [], "data": {"ndarray": [1]}, "choices": [{"text": "a"}]}
CHAT = {"messages": []}


class Routes(StubModel):
    """Has only the routes that start with `root`, and notes what it is asked for."""

    def __init__(self, root="/"):
        super().__init__()
        self.root, self.asked = root, []

    async def _handle(self, request):
        self.asked.append((request.method, request.raw_path))
        await request.read()
        answer = [{"workers": [{"status": "READY"}]}] if request.path == "/models/m" else ANSWER  # TorchServe's probe
        return web.json_response(answer, status=200 if request.path.startswith(self.root) else 404)


@pytest.mark.parametrize(
    ("protocol", "body", "route"),
    [
        ("v1", rows(1), "/v1/models/m:predict"),
        ("tfserving", rows(1), "/v1/models/m:predict"),
        ("v2", {"inputs": [{"name": "x", "shape": [1], "datatype": "INT8", "data": [1]}]}, "/v2/models/m/infer"),
        ("seldon", {"data": {"ndarray": [[1]]}}, "/api/v1.0/predictions"),
        ("torchserve", [1], "/predictions/m"),
        ("openai", CHAT, "/v1/chat/completions"),
    ],
)
def test_the_query_goes_with_every_call_and_probe(bus, protocol, body, route):
    with Routes() as server:
        bus.send(body, "a")
        url = f"{server.url}?api-version=1&a=%2F"
        bus.forwarder(url, protocol, model="m", torchserve__management_url=url)
        assert bus.results.by_id(1)["a"]["status"] == "ok"
    assert ("POST", f"{route}?api-version=1&a=%2F") in server.asked
    assert len(server.asked) > 1 and all(path.endswith("?api-version=1&a=%2F") for _, path in server.asked)


@pytest.mark.parametrize(
    ("path", "root"),
    [("/v1/", "/v1/"), ("/v1beta/openai", "/v1beta/openai/"), ("/team", "/team/v1/"), ("/v1/chat/completions", "/v1/")],
)
def test_an_openai_url_may_name_the_api_a_prefix_or_a_route(bus, path, root):
    with Routes(root) as server:
        bus.send(CHAT, "a")
        bus.forwarder(server.url + path, "openai")
        assert bus.results.by_id(1)["a"]["status"] == "ok"
    assert [path for method, path in server.asked if method == "POST"] == [f"{root}chat/completions"]
