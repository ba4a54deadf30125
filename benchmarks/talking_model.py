"""A chat model that streams at a set pace: `talking_model PORT`. Each token is the time at which it was sent."""

import asyncio
import json
import sys
import time

import uvloop
from aiohttp import web

FIRST_TOKEN, TOKENS_A_SECOND = 0.005, 50

_EVENT = (
    b'data: {"id":"chatcmpl-0123456789abcdef","object":"chat.completion.chunk","created":1798171200,"model":"m",'
    b'"choices":[{"index":0,"delta":{"content":"%b"},"logprobs":null,"finish_reason":%b}]}\n\n'
)


async def handle(request: web.BaseRequest) -> web.StreamResponse:
    if request.method != "POST":
        return web.json_response({"data": [{"id": "m"}]})
    count, began = json.loads(await request.read())["max_tokens"], time.monotonic()
    response = web.StreamResponse(headers={"content-type": "text/event-stream"})
    await response.prepare(request)
    for number in range(count):
        await asyncio.sleep(began + FIRST_TOKEN + number / TOKENS_A_SECOND - time.monotonic())
        await response.write(_EVENT % (b"@%f" % time.time(), b"null"))
    await response.write(_EVENT % (b"", b'"stop"') + b"data: [DONE]\n\n")
    return response


async def serve(port: int) -> None:
    server = web.Server(handle, access_log=None)
    listener = await asyncio.get_running_loop().create_server(server, "127.0.0.1", port, backlog=4096)
    await listener.serve_forever()


if __name__ == "__main__":
    uvloop.run(serve(int(sys.argv[1])))
