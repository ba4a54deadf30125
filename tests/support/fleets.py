"""A test's own reloader, and a double of Triton's model repository for it to act on."""

import asyncio
import json
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from aiohttp import web

from tests.support.bus import flags
from tests.support.stub import StubModel, failure
from tests.support.waiting import wait_for


class Fleets:
    def __init__(self, bus):
        self.bus = bus
        bus.env |= {"INFERBUS_KAFKA__PREFIX": bus.name, "INFERBUS_KAFKA__PARTITIONS": "2"}
        self.status = bus.watch(f"{bus.name}.fleets.status")

    def reloader(self, **settings):
        return self.bus.start("reloader", "--http-port=0", *flags({f"reloader__{k}": v for k, v in settings.items()}))

    def forwarder(self, *arguments, **settings):
        """Starts one whose requests and results have their usual topics."""
        topics = {"requests": self.bus.requests, "results": self.bus.topic("results")}
        given = flags({"protocol": "v2", "topics": topics} | settings)
        return self.bus.start("forwarder", self.bus.name, "--http-port=0", *arguments, *given)

    def event(self, value):
        self.bus.send(value, topic=f"{self.bus.name}.fleets.discovery")

    def up(self, fleet, *addresses):
        for address in addresses:
            self.event({"fleet": fleet, "address": address, "state": "up"})
        wait_for(lambda: set(addresses) <= set(self.latest(fleet).get("replicas", ())))

    def latest(self, key):
        return next((r.json for r in reversed(self.status.to_the_end()) if r.key == key.encode() and r.value), {})

    def run(self, *arguments, status=0):
        done = self.bus.run("fleet", *arguments, status=status)
        return done.stdout + done.stderr


@contextmanager
def repeating(action):
    stop = threading.Event()

    def repeat():
        while not stop.wait(0.03):
            action()

    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(repeat)
        try:
            yield
        finally:
            stop.set()
        running.result()


def tensor(number):
    return {"inputs": [{"name": "x", "datatype": "FP64", "shape": [1, 1], "data": [number]}]}


class TritonDouble(StubModel):
    """Has versions 1 to 3 of any model on disk. It answers with each number times the version."""

    def __init__(self, **options):
        super().__init__(**options)
        self.address = f"{self.host}:{self.port}"
        self.loaded, self.batch_sizes, self.may_answer = {}, {}, threading.Event()
        self.may_answer.set()
        self.deadly = None  # a number that breaks the connection
        self.inferences = []  # each as its version, its numbers and its headers

    async def _handle(self, request):
        body = json.loads(await request.content.read() or "{}")
        if request.path == "/v2":
            return web.json_response({"name": "triton"})
        if request.path == "/v2/repository/index":
            ready = [(name, each) for name, versions in self.loaded.items() for each in versions]
            return web.json_response([{"name": name, "version": str(each), "state": "READY"} for name, each in ready])
        if found := re.fullmatch(r"/v2/repository/models/(\w+)/(load|unload)", request.path):
            config = json.loads(body.get("parameters", {}).get("config", "{}"))
            versions = config["version_policy"]["specific"]["versions"] if config else [3]
            self.loaded[found[1]] = {*versions} & {1, 2, 3} if found[2] == "load" else set()
            return web.json_response({})
        found = re.fullmatch(r"/v2/models/(\w+)(?:/versions/(\d+))?(/\w+)?", request.path)
        if not (
            found and (loaded := self.loaded.get(found[1])) and (version := int(found[2] or max(loaded))) in loaded
        ):
            return failure(404, "Request for unknown model")
        if found[3] != "/infer":
            return web.json_response({"max_batch_size": self.batch_sizes.get(version, 64)})
        (given,) = body["inputs"]
        self.inferences.append((version, given["data"], request.headers))
        if self.deadly in given["data"]:
            request.transport.abort()
        while not self.may_answer.is_set():
            await asyncio.sleep(0.01)
        return web.json_response({"outputs": [given | {"data": [version * each for each in given["data"]]}]})
