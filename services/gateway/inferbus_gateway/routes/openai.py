"""OpenAI's API, in which the body's `model` is the name."""

from typing import Any

from msgspec import Raw

from inferbus.jobs import endpoints
from inferbus.payload import jsontext
from inferbus_gateway.answers import Answer, answer
from inferbus_gateway.call import Call
from inferbus_gateway.refusal import Refusal
from inferbus_gateway.routes.results import reply_to
from inferbus_gateway.routes.streaming import Form, stream_to
from inferbus_gateway.routing import SUBMITTING, Routes

_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}


def openai_error(refusal: Refusal) -> Any:
    kind = _TYPES.get(refusal.status, "server_error" if refusal.status >= 500 else "invalid_request_error")
    return {"error": {"message": str(refusal), "type": kind, "param": None, "code": refusal.code}}


routes = Routes("OpenAI", "caller", openai_error)


@routes.add(
    "POST",
    *endpoints.ENDPOINTS,
    query=SUBMITTING,
    answers={200: "The model's own reply, or with `stream`, its events."},
)
async def complete(call: Call) -> Answer:
    """Call a model as OpenAI's clients do."""
    fields, route = await call.fields(dict[str, Raw]), call.request.path
    # The forwarder fills in the name that its server knows, and asks for a stream by itself.
    model, stream, options = (
        jsontext.loads(bytes(fields.pop(name, b"null"))) for name in ("model", "stream", "stream_options")
    )
    if not (isinstance(model, str) and endpoints.fits(fields, route)):
        raise Refusal(
            400, f"give `model`, which is the name of a model or pipeline, and `{endpoints.ENDPOINTS[route]}`"
        )
    indexer = await call.gateway.admit(call.caller, name_of(model, call), call.queue)
    method, is_for_responses = endpoints.mark(fields, route, indexer.topics), route == endpoints.RESPONSES
    if stream and route != "/v1/embeddings":
        form = Form(is_for_responses, isinstance(options, dict) and bool(options.get("include_usage")), openai_error)
        return await stream_to(call, indexer, jsontext.encode(fields), form, method=method)
    reply = await reply_to(call, indexer, jsontext.encode(fields), method=method)
    return answer(reply.body, content_type=reply.content_type, Inferbus_Id=reply.request_id)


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
    """Returns the name that a body's `model` stands for.

    A client may go on using the server's name for the model, if the config holds that.
    """
    directory = call.gateway.directory
    return (
        model if model in directory.indexers else endpoints.name_serving(model, directory.config, call.caller.may_use)
    )
