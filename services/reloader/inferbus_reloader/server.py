"""One TensorFlow Serving replica, through the official stubs. Every call has a deadline."""

from collections.abc import Awaitable, Collection, Mapping
from typing import Any

from grpc import StatusCode
from grpc.aio import AioRpcError
from tensorflow_serving.apis import (
    get_model_metadata_pb2,
    get_model_status_pb2,
    model_management_pb2,
    model_service_pb2_grpc,
    prediction_service_pb2_grpc,
)

from inferbus.config.reloader import ReloaderSettings
from inferbus.transport.grpc import open_channel
from inferbus_reloader.files import fill_config
from inferbus_reloader.planner import Models, Observed, Seen

_State = get_model_status_pb2.ModelVersionStatus


class ServerFailed(Exception):
    def __init__(self, message: str, code: StatusCode | None = None) -> None:
        super().__init__(message)
        self.code = code


class Server:
    def __init__(self, address: str, settings: ReloaderSettings) -> None:
        # With a scheme of our own, so that an address cannot be read as a socket file.
        tls = settings.tls if settings.use_tls else None
        self._channel = open_channel(f"dns:///{address}", tls.server_name if tls else None, tls)
        self._models = model_service_pb2_grpc.ModelServiceStub(self._channel)
        self._predictions = prediction_service_pb2_grpc.PredictionServiceStub(self._channel)
        self._timeout = settings.call_timeout

    async def observe(self, labels_by_model: Mapping[str, Collection[str]]) -> Observed:
        observed = {}
        for name, labels in labels_by_model.items():
            seen = observed[name] = await self._versions(name)
            for label in labels:
                await self._read_label(name, label, seen)
        return observed

    async def push(self, config: Models, timeout: float) -> None:
        request = model_management_pb2.ReloadConfigRequest()
        fill_config(request.config, config)
        response = await _answer("the reload", self._models.HandleReloadConfigRequest(request, timeout=timeout))
        if response.status.error_code:
            raise ServerFailed(f"the reload was refused: {response.status.error_message}", StatusCode.UNKNOWN)

    async def close(self) -> None:
        await self._channel.close()

    async def _versions(self, name: str) -> Seen:
        seen, request = Seen(), get_model_status_pb2.GetModelStatusRequest(model_spec={"name": name})
        try:
            response = await _answer("the status call", self._models.GetModelStatus(request, timeout=self._timeout))
        except ServerFailed as failure:
            if failure.code is StatusCode.NOT_FOUND:
                return seen
            raise
        for status in response.model_version_status:
            if status.state == _State.AVAILABLE:
                seen.available.add(status.version)
            elif status.state in (_State.START, _State.LOADING):
                seen.loading.add(status.version)
            elif status.state == _State.END and status.status.error_code:
                seen.failed[status.version] = status.status.error_message[:500]
        return seen

    async def _read_label(self, name: str, label: str, seen: Seen) -> None:
        """Through metadata, the only call that says where a label points."""
        spec = {"name": name, "version_label": label}
        request = get_model_metadata_pb2.GetModelMetadataRequest(model_spec=spec, metadata_field=["signature_def"])
        try:
            response = await _answer(
                "the metadata call", self._predictions.GetModelMetadata(request, timeout=self._timeout)
            )
        except ServerFailed as failure:
            if failure.code is StatusCode.NOT_FOUND:
                seen.labels[label] = None
            elif failure.code is not StatusCode.INVALID_ARGUMENT:  # which means that there is no such label
                raise
        else:
            seen.labels[label] = response.model_spec.version.value


async def _answer(what: str, call: Awaitable[Any]) -> Any:
    try:
        return await call
    except AioRpcError as error:
        raise ServerFailed(f"{what} got {error.code().name}: {(error.details() or '')[:500]}", error.code()) from None
