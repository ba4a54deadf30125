"""TensorFlow Serving's gRPC and REST APIs over a Core, on the official stubs."""

import base64
import functools
import json

import grpc
import numpy as np
import tensorflow as tf
from aiohttp import web
from google.protobuf.json_format import MessageToDict
from tensorflow_serving.apis import (
    get_model_metadata_pb2,
    get_model_status_pb2,
    model_management_pb2,
    model_service_pb2_grpc,
    predict_pb2,
    prediction_service_pb2_grpc,
)

from tests.servers.tfserving.core import Refused

HTTP_STATUS = {grpc.StatusCode.NOT_FOUND: 404, grpc.StatusCode.INVALID_ARGUMENT: 400}


def run_signature(servable, name, make_inputs):
    if (name or "serving_default") not in servable.signatures:
        raise Refused(grpc.StatusCode.INVALID_ARGUMENT, f'Serving signature name: "{name}" not found')
    function = servable.signatures[name or "serving_default"]
    defaults = servable.signature_defs[name or "serving_default"].defaults
    try:
        inputs = {key: tf.constant(tf.make_ndarray(tensor)) for key, tensor in defaults.items()}
        inputs |= make_inputs(function.structured_input_signature[1])
        return {key: value.numpy() for key, value in function(**inputs).items()}
    except (tf.errors.InvalidArgumentError, TypeError, ValueError, KeyError) as error:
        raise Refused(grpc.StatusCode.INVALID_ARGUMENT, str(error)[-1000:]) from None


def signatures_of(servable):
    return get_model_metadata_pb2.SignatureDefMap(signature_def=dict(servable.signature_defs))


def with_status(method):
    @functools.wraps(method)
    async def handle(self, request, context):
        try:
            return await method(self, request)
        except Refused as refused:
            await context.abort(refused.code, str(refused))

    return handle


class Grpc(prediction_service_pb2_grpc.PredictionServiceServicer, model_service_pb2_grpc.ModelServiceServicer):
    def __init__(self, core):
        self._core = core

    def add_to(self, server):
        prediction_service_pb2_grpc.add_PredictionServiceServicer_to_server(self, server)
        model_service_pb2_grpc.add_ModelServiceServicer_to_server(self, server)

    @with_status
    async def Predict(self, request):
        response = predict_pb2.PredictResponse()
        servable = self._resolve(request.model_spec, response)
        inputs = {name: tf.constant(tf.make_ndarray(tensor)) for name, tensor in request.inputs.items()}
        for name, array in run_signature(servable, request.model_spec.signature_name, lambda _: inputs).items():
            response.outputs[name].CopyFrom(tf.make_tensor_proto(array))
        return response

    @with_status
    async def GetModelMetadata(self, request):
        if list(request.metadata_field) != ["signature_def"]:
            raise Refused(grpc.StatusCode.INVALID_ARGUMENT, "GetModelMetadataRequest must specify signature_def")
        response = get_model_metadata_pb2.GetModelMetadataResponse()
        response.metadata["signature_def"].Pack(signatures_of(self._resolve(request.model_spec, response)))
        return response

    @with_status
    async def GetModelStatus(self, request):
        spec, response = request.model_spec, get_model_status_pb2.GetModelStatusResponse()
        for number, version in self._core.status(
            spec.name, spec.version.value if spec.HasField("version") else None
        ).items():
            status = response.model_version_status.add(version=number, state=version.state).status
            status.error_code, status.error_message = (2 if version.error else 0), version.error
        return response

    @with_status
    async def HandleReloadConfigRequest(self, request):
        await self._core.reload(request.config)
        return model_management_pb2.ReloadConfigResponse()

    def _resolve(self, spec, response):
        version = spec.version.value if spec.HasField("version") else None
        number, servable = self._core.resolve(spec.name, version, spec.version_label)
        response.model_spec.name, response.model_spec.version.value = spec.name, number
        return servable


def rest_app(core):
    async def handle(request):
        place = request.match_info
        try:
            version = int(place["choice"]) if place.get("by") == "versions" else None
            number, servable = core.resolve(place["name"], version, place.get("by") == "labels" and place["choice"])
            if request.method == "GET":
                signatures = MessageToDict(signatures_of(servable), preserving_proto_field_name=True)
                spec = {"name": place["name"], "version": str(number)}
                return web.json_response({"model_spec": spec, "metadata": {"signature_def": signatures}})
            return web.json_response(predict(servable, json.loads(await request.read(), object_hook=read_b64)))
        except Refused as refused:
            return web.json_response({"error": str(refused)}, status=HTTP_STATUS[refused.code])

    app = web.Application(client_max_size=2**26)
    for path in ("/v1/models/{name:[^/:]+}", "/v1/models/{name}/{by:versions|labels}/{choice:[^/:]+}"):
        app.add_routes([web.post(f"{path}:predict", handle), web.get(f"{path}/metadata", handle)])
    return app


def read_b64(fields):
    return base64.b64decode(fields["b64"]) if list(fields) == ["b64"] else fields


def predict(servable, body):
    def make_inputs(specs):
        given = body["inputs"] if "inputs" in body else body["instances"]
        if "instances" in body and isinstance(given[0], dict):
            given = {name: [row[name] for row in given] for name in given[0]}
        columns = given if isinstance(given, dict) else dict.fromkeys(specs, given)
        return {name: tf.constant(column, specs[name].dtype) for name, column in columns.items()}

    outputs = run_signature(servable, body.get("signature_name"), make_inputs)
    columns = {name: np.vectorize(writer(name), [object])(array).tolist() for name, array in outputs.items()}
    if len(columns) == 1:
        return {"outputs" if "inputs" in body else "predictions": columns.popitem()[1]}
    if "inputs" in body:
        return {"outputs": columns}
    return {"predictions": [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]}


def writer(name):
    if name.endswith("_bytes"):
        return lambda value: {"b64": base64.b64encode(value).decode()}
    return lambda value: value.decode() if isinstance(value, bytes) else value
