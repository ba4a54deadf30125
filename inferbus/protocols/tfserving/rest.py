"""TensorFlow Serving over REST, which is V1 with labels and signatures."""

from contextlib import suppress
from typing import Any

from inferbus.errors import InvalidRequest
from inferbus.payload import jsontext, media
from inferbus.protocols.base import (
    Description,
    ModelProtocol,
    Query,
    Readiness,
    Target,
    batch_dimension_in,
    parse_request,
)
from inferbus.protocols.replies import Shape, server_words
from inferbus.protocols.rest import readiness_of, segment
from inferbus.protocols.v1 import V1, prepare_instances
from inferbus.transport.faults import Cause

UNKNOWN_LABEL = "Unrecognized servable version label"
DEFAULT_SIGNATURE = "serving_default"


def prepare_json(protocol: ModelProtocol, target: Target, body: bytes) -> Query:
    signature = protocol.settings.tfserving.signature
    if signature:
        fields = parse_request(body, jsontext.OBJECT, 'a JSON object such as {"instances": […]}')
        body = jsontext.encode({"signature_name": signature, **fields})
    return prepare_instances(target, body, mergeable=protocol.batching)


def describe_inputs(shapes: dict[str, Any]) -> Description:
    """Describes a model from the JSON of each input's TensorShapeProto."""
    known = {name: shape["dim"] for name, shape in shapes.items() if shape.get("dim")}
    return batch_dimension_in({name: [int(dim.get("size", 0)) for dim in dims] for name, dims in known.items()})


class TfServingRest(V1):
    methods = ("predict",)
    shape = Shape(("predictions", "outputs"))

    def prepare(self, target: Target, body: bytes, content_type: str) -> Query:
        if media.kind_of(content_type) != "json":
            raise InvalidRequest('TensorFlow Serving takes only JSON over REST; put bytes in {"b64": …}')
        return prepare_json(self, target, body)

    async def describe(self, target: Target) -> Description:
        if self.batching:
            response = await self.http.ask("GET", f"{self.model_path(target)}/metadata", self.settings.timeout)
            with suppress(ValueError, LookupError, TypeError):
                signatures = jsontext.loads(response.body)["metadata"]["signature_def"]["signature_def"]
                inputs = signatures[self.settings.tfserving.signature or DEFAULT_SIGNATURE]["inputs"]
                return describe_inputs({name: each["tensor_shape"] for name, each in inputs.items()})
        return Description()

    def model_path(self, target: Target) -> str:
        path = f"{self.http.base_path}/v1/models/{segment(target.model)}"
        if not target.version:
            return path
        return f"{path}/{'versions' if target.version.isdigit() else 'labels'}/{segment(target.version)}"

    def cause(self, status: int, body: bytes) -> Cause:
        # A replica that has just restarted knows no labels yet.
        return Cause.UNAVAILABLE if UNKNOWN_LABEL.encode() in body else super().cause(status, body)

    async def model_readiness(self) -> Readiness:
        # Metadata, because the status call ignores labels.
        route = f"{self.model_path(self.target)}/metadata"
        response = await self.http.ask("GET", route)
        if response.status in (400, 404):
            return Readiness(False, server_words(response.body))
        return readiness_of(route, response)
