"""A V1 model that takes a set time: `timed_model PORT CALL_MS ROW_MS`. It sleeps, so it costs no CPU."""

import asyncio
import json
import sys

import uvloop
from aiohttp import web


async def serve(port: int, call_ms: float, row_ms: float) -> None:
    async def handle(request: web.BaseRequest) -> web.Response:
        if request.method != "POST":
            return web.json_response({"ready": True})
        rows = json.loads(await request.read())["instances"]
        await asyncio.sleep((call_ms + row_ms * len(rows)) / 1000)
        return web.json_response({"predictions": rows})

    server = web.Server(handle, access_log=None)
    listener = await asyncio.get_running_loop().create_server(server, "127.0.0.1", port, backlog=4096)
    await listener.serve_forever()


if __name__ == "__main__":
    uvloop.run(serve(int(sys.argv[1]), float(sys.argv[2]), float(sys.argv[3])))
