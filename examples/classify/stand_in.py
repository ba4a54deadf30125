"""Stands in for a language model's server, and sorts tickets by keyword: `python stand_in.py HOST:PORT`."""

import json
import sys

from aiohttp import web

BILLING = "refund", "invoice", "paid"


async def chat(request: web.Request) -> web.Response:
    messages = (await request.json())["messages"]
    team = "billing" if any(word in messages[-1]["content"].lower() for word in BILLING) else "support"
    choice = {"message": {"role": "assistant", "content": json.dumps({"team": team})}, "finish_reason": "stop"}
    words = sum(len(message["content"].split()) for message in messages)
    usage = {"prompt_tokens": words, "completion_tokens": 5, "total_tokens": words + 5}
    return web.json_response({"choices": [choice], "usage": usage})


async def models(request: web.Request) -> web.Response:
    return web.json_response({"data": [{"id": "small"}]})


if __name__ == "__main__":
    host, _, port = sys.argv[1].rpartition(":")
    app = web.Application()
    app.add_routes([web.post("/v1/chat/completions", chat), web.get("/v1/models", models)])
    web.run_app(app, host=host, port=int(port), print=None)
