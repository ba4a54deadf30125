"""A language model's side of a stream, for the stub and for `sim`."""

import json

from aiohttp import web

USAGE = {"prompt_tokens": 1, "completion_tokens": 2, "total_tokens": 3}
HEAD = {"id": "c", "object": "chat.completion.chunk", "created": 1, "model": "m"}


def delta(finish_reason=None, **fields):
    return HEAD | {"choices": [{"index": 0, "delta": fields, "finish_reason": finish_reason}]}


def as_sse(*events):
    return b"".join(b"data: %b\n\n" % json.dumps(event).encode() for event in events)


class Talk:
    """One answer. It opens with a role and no token, as vLLM's do."""

    def __init__(self, call):
        self._call, self._response = call, None

    async def send(self, *events):
        if self._response is None:
            kind = web.StreamResponse if self._call.request else web.Response
            self._response = kind(headers={"content-type": "text/event-stream"})
            events = delta(role="assistant", content=""), *events
            if self._call.request:
                await self._response.prepare(self._call.request)
        if self._call.request:
            await self._response.write(as_sse(*events))
        else:
            self._call.send_piece(as_sse(*events))

    async def say(self, *tokens):
        await self.send(*(delta(content=token) for token in tokens))

    async def finish(self, reason="stop"):
        await self.send(delta(reason), HEAD | {"choices": [], "usage": USAGE})
        return self._response

    def stop_short(self):
        """Ends the reply cleanly, with no reason to finish."""
        return self._response


def text_of(result):
    return result["output"]["choices"][0]["message"]["content"]
