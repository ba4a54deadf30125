"""A V1 model that gives each row's sum, at little cost: `summing_model PORT`."""

import asyncio
import sys

import orjson
import uvloop
from aiohttp import web


async def handle(request: web.BaseRequest) -> web.Response:
    if request.method != "POST":
        return web.json_response({"ready": True})
    sums = list(map(sum, orjson.loads(await request.read())["instances"]))
    return web.Response(body=orjson.dumps({"predictions": sums}), content_type="application/json")


async def serve(port: int) -> None:
    listener = await asyncio.get_running_loop().create_server(web.Server(handle, access_log=None), "127.0.0.1", port)
    await listener.serve_forever()


if __name__ == "__main__":
    uvloop.run(serve(int(sys.argv[1])))
