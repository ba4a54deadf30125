"""A V1 model and a chat model that add one to each row, with a mood that the schedule sets: `model.py PORT`."""

import asyncio
import json
import random
import secrets
import sys
from types import SimpleNamespace

from aiohttp import web

from tests.chaos.load import is_poison
from tests.chaos.streams import tokens_for
from tests.support.chat import says
from tests.support.talking import Talk


class Model:
    mood = "well"

    async def predict(self, request):
        body = json.loads(await request.read())
        messages = body.get("messages")
        rows = [int(messages[0]["content"])] if messages else body["instances"]
        # Uneven, so that calls finish out of order.
        await asyncio.sleep(0.3 if self.mood == "slow" or random.random() < 0.01 else random.random() * 0.01)
        while self.mood == "hanging":
            await asyncio.sleep(0.1)
        if self.mood == "garbled" and random.random() < 0.5:
            garbage = random.choice([b'{"predictions": [1, ', b"\xff\x00"])
            return web.Response(body=garbage, content_type="application/json")
        if any(map(is_poison, rows)) or (min(rows) < 0 and self.mood != "healed"):
            return web.json_response({"error": "poison"}, status=400)
        if body.get("stream"):
            return await self._talk(Talk(SimpleNamespace(request=request)), rows[0])
        if messages:  # some answers fit the schema only when they are asked for again
            return says("Well…" if rows[0] % 13 == 0 and len(messages) == 1 else str(rows[0] + 1))
        return web.json_response({"predictions": [row + 1 for row in rows]})

    async def _talk(self, talk, row):
        for token in tokens_for(row, secrets.token_hex(8)):
            await talk.say(token)
            await asyncio.sleep(0.02)
            if self.mood == "garbled" and random.random() < 0.2:
                return talk.stop_short()
        return await talk.finish()

    async def ready(self, request):
        return web.json_response({"ready": True})

    async def set_mood(self, request):
        self.mood = request.match_info["mood"]
        return web.Response()


if __name__ == "__main__":
    model, app = Model(), web.Application()
    app.add_routes(
        [
            web.post("/v1/{path:.*}", model.predict),
            web.get("/v1/{path:.*}", model.ready),
            web.get("/mood/{mood}", model.set_mood),
        ]
    )
    web.run_app(app, host="127.0.0.1", port=int(sys.argv[1]), print=None, access_log=None)
