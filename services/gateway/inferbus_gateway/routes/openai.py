"""OpenAI's API, in which the body's `model` is the name."""

from collections.abc import Iterator
from typing import Any

from msgspec import Raw

from inferbus.payload import jsontext
from inferbus_gateway.answers import Answer, answer
from inferbus_gateway.call import Call
from inferbus_gateway.refusal import Refusal
from inferbus_gateway.routes.results import reply_to
from inferbus_gateway.routing import SUBMITTING, Routes

_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}
_NEEDED = {"/v1/chat/completions": "messages", "/v1/completions": "prompt", "/v1/embeddings": "input"}


def _error(refusal: Refusal) -> Any:
    kind = _TYPES.get(refusal.status, "server_error" if refusal.status >= 500 else "invalid_request_error")
    return {"error": {"message": str(refusal), "type": kind, "param": None, "code": refusal.code}}


routes = Routes("OpenAI", "caller", _error)


@routes.add("POST", *_NEEDED, query=SUBMITTING, answers={200: "The model's own reply, or with `stream`, its events."})
async def complete(call: Call) -> Answer:
    """Call a model as OpenAI's clients do."""
    fields, needed = await call.fields(dict[str, Raw]), _NEEDED[call.request.path]
    # The forwarder fills in the name that its server knows, and gets the answer whole.
    model, stream, options = (
        jsontext.loads(bytes(fields.pop(name, b"null"))) for name in ("model", "stream", "stream_options")
    )
    if not isinstance(model, str) or next((each for each in _NEEDED.values() if each in fields), None) != needed:
        raise Refusal(400, f"give `model`, which is the name of a model or pipeline, and `{needed}`")
    indexer = await call.gateway.admit(call.caller, name_of(model, call), call.queue)
    as_events = bool(stream) and needed != "input"
    reply = await reply_to(call, indexer, jsontext.encode(fields), needs_whole=lambda _: as_events)
    if not as_events:
        return answer(reply.body, content_type=reply.content_type, Inferbus_Id=reply.request_id)
    try:
        chunks = [
            *_chunks(
                jsontext.loads(await reply.whole()),
                with_usage=isinstance(options, dict) and bool(options.get("include_usage")),
            )
        ]
    except (ValueError, LookupError, TypeError, AttributeError):
        raise Refusal(
            502, f"the reply of {indexer.name} has no `choices` to stream", request_id=reply.request_id
        ) from None
    events = b"".join(b"data: %b\n\n" % each for each in (*map(jsontext.dumps, chunks), b"[DONE]"))
    return answer(events, content_type="text/event-stream", Inferbus_Id=reply.request_id)


@routes.add("GET", "/v1/models")
async def list_models(call: Call) -> Answer:
    """List the caller's names: all in `models` for KServe, and in `data` those that may be language models."""
    indexers = call.gateway.directory.indexers
    names = sorted(filter(call.caller.may_use, indexers))
    models = [as_model(name) for name in names if indexers[name].topics.may_take_prompts]
    return answer({"object": "list", "data": models, "models": names})


def as_model(name: str) -> dict[str, Any]:
    return {"id": name, "object": "model", "created": 0, "owned_by": "inferbus"}


def name_of(model: str, call: Call) -> str:
    """A client may go on using the server's name for the model, if the config holds that."""
    directory = call.gateway.directory
    served = (
        name for name, each in directory.config.models.items() if each.model == model and call.caller.may_use(name)
    )
    return model if model in directory.indexers else next(served, model)


def _chunks(reply: dict[str, Any], *, with_usage: bool) -> Iterator[dict[str, Any]]:
    """The whole answer in one chunk, and then its reason to finish, as a server that streams would end."""
    usage, choices = reply.pop("usage", None), reply["choices"]
    if any("message" in choice for choice in choices):
        reply["object"], ends = "chat.completion.chunk", []
        for choice in choices:
            delta = choice["delta"] = choice.pop("message")
            for index, tool_call in enumerate(delta.get("tool_calls") or ()):
                tool_call["index"] = index
            ends.append({"index": choice.get("index", 0), "delta": {}, "finish_reason": choice.get("finish_reason")})
            choice["finish_reason"] = None
        yield reply
        yield reply | {"choices": ends}
    else:
        yield reply
    if with_usage:
        yield reply | {"choices": [], "usage": usage}
