"""A chat model that streams at a set pace: `talking_model PORT SLOTS`. Each token is the time at which it was sent."""

import asyncio
import json
import sys
import time
from functools import partial

import uvloop
from aiohttp import web

FIRST_TOKEN, TOKENS_A_SECOND = 0.005, 50

_EVENT = (
    b'data: {"id":"chatcmpl-0123456789abcdef","object":"chat.completion.chunk","created":1798171200,"model":"m",'
    b'"choices":[{"index":0,"delta":{"content":"%b"},"logprobs":null,"finish_reason":%b}]}\n\n'
)


async def handle(slots: asyncio.Semaphore, request: web.BaseRequest) -> web.StreamResponse:
    if request.method != "POST":
        return web.json_response({"data": [{"id": "m"}]})
    asked = json.loads(await request.read())
    async with slots:
        if asked.get("stream"):
            return await stream(request, asked["max_tokens"])
        await asyncio.sleep(FIRST_TOKEN + asked["max_tokens"] / TOKENS_A_SECOND)
    return web.json_response({"choices": [{"message": {"content": "done"}, "finish_reason": "stop"}]})


async def stream(request: web.BaseRequest, count: int) -> web.StreamResponse:
    began = time.monotonic()
    response = web.StreamResponse(headers={"content-type": "text/event-stream"})
    await response.prepare(request)
    for number in range(count):
        await asyncio.sleep(began + FIRST_TOKEN + number / TOKENS_A_SECOND - time.monotonic())
        await response.write(_EVENT % (b"@%f" % time.time(), b"null"))
    await response.write(_EVENT % (b"", b'"stop"') + b"data: [DONE]\n\n")
    return response


async def serve(port: int, slots: int) -> None:
    server = web.Server(partial(handle, asyncio.Semaphore(slots)), access_log=None)
    listener = await asyncio.get_running_loop().create_server(server, "127.0.0.1", port, backlog=4096)
    await listener.serve_forever()


if __name__ == "__main__":
    uvloop.run(serve(*map(int, sys.argv[1:])))
