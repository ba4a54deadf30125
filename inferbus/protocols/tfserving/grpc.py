"""TensorFlow Serving over gRPC, on the official stubs. A record holds the REST API's JSON, or a PredictRequest."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from google.protobuf.json_format import MessageToDict
from google.protobuf.message import DecodeError
from grpc import StatusCode

from inferbus.config import StepSettings
from inferbus.errors import InvalidRequest
from inferbus.payload import jsontext, media
from inferbus.payload.exact import kind_of
from inferbus.protocols import rows
from inferbus.protocols.base import Description, Query, Readiness, Reply, Target
from inferbus.protocols.grpc import GrpcProtocol
from inferbus.protocols.tfserving import tensors
from inferbus.protocols.tfserving.rest import DEFAULT_SIGNATURE, UNKNOWN_LABEL, describe_inputs, prepare_json
from inferbus.protocols.tfserving.stubs import metadata_pb2, model_pb2, predict_pb2
from inferbus.protocols.v1 import merge_instances
from inferbus.runtime.cache import RefreshingCache
from inferbus.transport.faults import Cause, Fault
from inferbus.transport.grpc import Refusal

_PREDICT = "/tensorflow.serving.PredictionService/Predict"
_METADATA = "/tensorflow.serving.PredictionService/GetModelMetadata"


class TfServingGrpc(GrpcProtocol):
    def __init__(self, name: str, settings: StepSettings) -> None:
        super().__init__(name, settings)
        self._signatures = RefreshingCache(self._read_signatures)

    def prepare(self, target: Target, body: bytes, content_type: str) -> Query:
        if media.kind_of(content_type) == "json":
            return prepare_json(self, target, body)
        try:
            request = predict_pb2.PredictRequest.FromString(body)
        except DecodeError:
            raise InvalidRequest("the value is not a PredictRequest in protobuf") from None
        signature = request.model_spec.signature_name or self.settings.tfserving.signature
        request.model_spec.CopyFrom(_spec(target, signature))
        return Query(target, request.SerializeToString(), media.PROTOBUF)

    async def call(self, query: Query) -> Reply:
        if query.content_type == media.PROTOBUF:
            _parsed(body := await self.unary(_PREDICT, query.body))
            return Reply(body, media.PROTOBUF)
        signatures = await self._signatures.get(query.target)
        try:
            return await self._predict(query, signatures)
        except Fault as fault:
            # A label may have moved to a version that takes other inputs.
            if (
                fault.cause is not Cause.REJECTED
                or (latest := await self._signatures.renew(query.target)) == signatures
            ):
                raise
        return await self._predict(query, latest)

    def at_version(self, query: Query, version: str) -> Query:
        aimed = super().at_version(query, version)
        if aimed.content_type == media.PROTOBUF:
            request = predict_pb2.PredictRequest.FromString(aimed.body)
            request.model_spec.version.value = int(version)
            aimed.body = request.SerializeToString()
        return aimed

    def merge(self, queries: Sequence[Query]) -> Query:
        return merge_instances(queries)

    def split(self, reply: Reply, queries: Sequence[Query]) -> list[Reply]:
        return rows.split_field(reply, "predictions", queries)

    async def describe(self, target: Target) -> Description:
        signatures = (await self._signatures.get(target)).signature_def if self.batching else {}
        signature = signatures.get(self.settings.tfserving.signature or DEFAULT_SIGNATURE)
        inputs = signature.inputs if signature else {}
        return describe_inputs({name: MessageToDict(inputs[name].tensor_shape) for name in inputs})

    def cause(self, code: StatusCode, details: str) -> Cause:
        return Cause.UNAVAILABLE if UNKNOWN_LABEL in details else super().cause(code, details)

    async def model_readiness(self) -> Readiness:
        try:
            await self.grpc.call(_METADATA, _metadata_request(self.target))
        except Refusal as refusal:
            if refusal.code not in (StatusCode.NOT_FOUND, StatusCode.INVALID_ARGUMENT):
                raise
            return Readiness(False, refusal.details)
        return Readiness(True)

    async def _predict(self, query: Query, signatures: Any) -> Reply:
        try:
            given = jsontext.loads(query.body)
            if not isinstance(name := given.get("signature_name") or DEFAULT_SIGNATURE, str):
                raise ValueError(f"`signature_name` is {kind_of(name)}, and must be a string")
            if name not in signatures.signature_def:
                raise ValueError(
                    f"there is no signature {name[:80]!r}; use one of: {', '.join(sorted(signatures.signature_def))}"
                )
            inputs = tensors.inputs_from_json(given, signatures.signature_def[name])
            request = predict_pb2.PredictRequest(model_spec=_spec(query.target, name), inputs=inputs)
            response = _parsed(await self.unary(_PREDICT, request.SerializeToString()))
            answer = tensors.outputs_to_json(response.outputs, by_row="instances" in given)
        except ValueError as error:
            raise Fault(Cause.REJECTED, str(error)) from None
        return Reply(jsontext.dumps(answer), media.JSON)

    async def _read_signatures(self, target: Target) -> Any:
        body = await self.unary(_METADATA, _metadata_request(target))
        signatures = metadata_pb2.SignatureDefMap()
        metadata_pb2.GetModelMetadataResponse.FromString(body).metadata["signature_def"].Unpack(signatures)
        return signatures


def _parsed(body: bytes) -> Any:
    with suppress(DecodeError):
        if (response := predict_pb2.PredictResponse.FromString(body)).outputs:
            return response
    raise Fault(Cause.FAILED, "the server answered OK, but with no outputs")


def _spec(target: Target, signature: str | None = None) -> Any:
    spec = model_pb2.ModelSpec(name=target.model, signature_name=signature)
    if target.version and target.version.isdigit() and len(target.version) < 19:
        spec.version.value = int(target.version)
    elif target.version:
        spec.version_label = target.version
    return spec


def _metadata_request(target: Target) -> bytes:
    request = metadata_pb2.GetModelMetadataRequest(model_spec=_spec(target), metadata_field=["signature_def"])
    return bytes(request.SerializeToString())
