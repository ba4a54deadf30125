"""Replies for a stub that plays a language model."""

from aiohttp import web

TEAM = {"type": "object", "properties": {"team": {"enum": ["a", "b"]}}, "required": ["team"]}


def says(content, finish_reason="stop", **message):
    """Each call costs 10 tokens of prompt and 1 of completion."""
    choice = {"message": {"role": "assistant", "content": content, **message}, "finish_reason": finish_reason}
    return web.json_response({"choices": [choice], "usage": tokens(1)})


def tokens(calls):
    return {"prompt_tokens": 10 * calls, "completion_tokens": calls, "total_tokens": 11 * calls}


def asked(call):
    """Returns the user's first message."""
    return next(each["content"] for each in call.json["messages"] if each["role"] == "user")
