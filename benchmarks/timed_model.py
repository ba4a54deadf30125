"""A V1 model that takes a set time: `timed_model PORT CALL_MS ROW_MS WORKERS`. It sleeps, so it costs no CPU.

With workers, that many calls are served at once, as many again may wait, and any more get 429.
"""

import asyncio
import json
import sys

import uvloop
from aiohttp import web


async def serve(port: int, call_ms: float, row_ms: float, workers: float) -> None:
    free, present = asyncio.Semaphore(int(workers)), 0

    async def handle(request: web.BaseRequest) -> web.Response:
        nonlocal present
        if request.method != "POST":
            return web.json_response({"ready": True})
        rows = json.loads(await request.read())["instances"]
        if present >= 2 * workers:
            return web.json_response({"error": "the queue is full"}, status=429)
        present += 1
        async with free:
            await asyncio.sleep((call_ms + row_ms * len(rows)) / 1000)
        present -= 1
        return web.json_response({"predictions": rows})

    server = web.Server(handle, access_log=None)
    listener = await asyncio.get_running_loop().create_server(server, "127.0.0.1", port, backlog=4096)
    await listener.serve_forever()


if __name__ == "__main__":
    uvloop.run(serve(int(sys.argv[1]), *map(float, sys.argv[2:])))
