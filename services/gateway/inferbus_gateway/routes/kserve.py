"""KServe's V1 protocol, and the Open Inference Protocol that Triton and MLServer speak."""

from importlib.metadata import version
from typing import TYPE_CHECKING, Any

from inferbus.payload import media
from inferbus.protocols.v2.rest import HEADER_LENGTH
from inferbus_gateway.answers import Answer, answer
from inferbus_gateway.call import Call
from inferbus_gateway.indexer import Indexer
from inferbus_gateway.refusal import Refusal
from inferbus_gateway.routes.openai import as_model, name_of
from inferbus_gateway.routes.results import reply_to
from inferbus_gateway.routing import SUBMITTING, Routes

if TYPE_CHECKING:
    from inferbus_schemas.protos.v2_pb2 import InferRequest

routes = Routes("KServe, Triton and MLServer", "caller", lambda refusal: {"error": str(refusal)})

_REPLY = {200: "The model's own reply."}
_V1 = "/v1/models/{name}", "/v1/models/{name}/versions/{version}"
_V2 = "/v2/models/{name}", "/v2/models/{name}/versions/{version}"


@routes.add(
    "POST", *(f"{path}:{verb}" for verb in ("predict", "explain") for path in _V1), query=SUBMITTING, answers=_REPLY
)
async def predict(call: Call) -> Answer:
    """Call a model in the V1 protocol."""
    indexer = await call.gateway.admit(call.caller, call.path["name"], call.queue)
    asked: dict[str, Any] = {
        "method": "explain" if call.request.path.endswith(":explain") else None,
        "version": call.path.get("version"),
    }
    body = await call.body()
    reply = await reply_to(call, indexer, body, content_type=call.type_of(body), **asked)
    return answer(reply.body, content_type=reply.content_type, Inferbus_Id=reply.request_id)


@routes.add("POST", *(f"{path}/infer" for path in _V2), query=SUBMITTING, answers=_REPLY)
async def infer(call: Call) -> Answer:
    """Call a model in the V2 protocol, with JSON or binary tensors."""
    indexer = await call.gateway.admit(call.caller, call.path["name"], call.queue)
    body, content_type, length = await call.body(), None, call.request.headers.get(HEADER_LENGTH)
    if length is not None:
        from inferbus.protocols.v2 import codec  # numpy and protobuf are slow to import

        request = codec.request_from_json(body, length)
        takes_protobuf = _takes_protobuf(call, indexer)
        body = request.SerializeToString() if takes_protobuf else codec.request_to_json(request)
        content_type = media.PROTOBUF if takes_protobuf else None
    reply = await reply_to(
        call, indexer, body, needs_whole=media.is_protobuf, content_type=content_type, version=call.path.get("version")
    )
    if not media.is_protobuf(reply.content_type):
        return answer(reply.body, content_type=reply.content_type, Inferbus_Id=reply.request_id)
    from inferbus.protocols.v2 import binary, codec

    response = codec.parse_response(await reply.whole())
    if length is None or not _wants_binary(request):
        return answer(codec.response_to_json(response), Inferbus_Id=reply.request_id)
    body, size = binary.response_to_binary(response)
    return answer(body, 200, media.BINARY, Inferbus_Id=reply.request_id, **{HEADER_LENGTH: str(size)})


@routes.add("GET", _V1[0])
async def describe_model(call: Call) -> Answer:
    """Describe a name. KServe's clients and OpenAI's share this route, so the answer has the fields of both."""
    call.caller.check(name := name_of(call.path["name"], call))
    await call.gateway.directory.indexer_of(name, call.caller)
    return answer({"name": name, "ready": True} | as_model(name))


@routes.add("GET", _V1[1], *(f"{path}/ready" for path in _V2))
async def model_is_ready(call: Call) -> Answer:
    """Ask whether a name takes requests. It does while its model is down, since they wait in Kafka."""
    call.caller.check(call.path["name"])
    indexer = await call.gateway.directory.indexer_of(call.path["name"], call.caller)
    return answer({"name": indexer.name, "ready": True})


@routes.add("GET", *_V2, *(f"{path}/config" for path in _V2), answers={501: "Only the model's server knows."})
async def model_metadata(call: Call) -> Answer:
    """A model's tensors are not known to the gateway."""
    await model_is_ready(call)
    raise Refusal(501, "the gateway reaches models only through topics; ask the model's own server for its metadata")


@routes.add("GET", "/v2")
async def server_metadata(call: Call) -> Answer:
    """Name the server."""
    return answer({"name": "inferbus", "version": version("inferbus"), "extensions": ["binary_tensor_data"]})


def _takes_protobuf(call: Call, indexer: Indexer) -> bool:
    """Expressions and functions read JSON. A name that the config does not hold is taken to be a V2 model."""
    config = call.gateway.directory.config
    if not (step := config.first_step(indexer.name)):
        return True
    model = config.models.get(indexer.name)
    return bool(model and step.protocol == "v2" and not (step.has_workers or model.input or model.output or model.emit))


def _wants_binary(request: "InferRequest") -> bool:
    marks = [
        request.parameters.get("binary_data_output"),
        *(each.parameters.get("binary_data") for each in request.wanted),
    ]
    return any(mark and mark.bool_param for mark in marks)
