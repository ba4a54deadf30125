"""One TensorFlow Serving replica, through the official stubs."""

import re
from collections.abc import Awaitable, Collection, Mapping
from typing import Any

from grpc import StatusCode
from grpc.aio import AioRpcError, Channel
from tensorflow_serving.apis import (
    get_model_metadata_pb2,
    get_model_status_pb2,
    model_management_pb2,
    model_service_pb2_grpc,
    prediction_service_pb2_grpc,
)

from inferbus.config.reloader import ReloaderSettings
from inferbus.transport.grpc import open_channel
from inferbus_reloader.drivers.base import Driver, ServerFailed
from inferbus_reloader.files import fill_config
from inferbus_reloader.planner import Models, Observed, Seen

_State = get_model_status_pb2.ModelVersionStatus


class TfServing(Driver):
    def __init__(self, address: str, settings: ReloaderSettings) -> None:
        super().__init__(address, settings)
        self._channel: Channel | None = None
        self._target = ""
        self._timeout = settings.call_timeout

    async def observe(self, labels_by_model: Mapping[str, Collection[str]]) -> Observed:
        await self._connect()
        observed = {}
        for name, labels in labels_by_model.items():
            seen = observed[name] = await self._versions(name)
            for label in labels:
                await self._read_label(name, label, seen)
        return observed

    async def push(self, config: Models, timeout: float) -> None:
        await self._connect()
        request = model_management_pb2.ReloadConfigRequest()
        fill_config(request.config, config)
        response = await _answer("the reload", self._models.HandleReloadConfigRequest(request, timeout=timeout))
        if response.status.error_code:
            raise ServerFailed(f"the reload was refused: {response.status.error_message}", StatusCode.UNKNOWN)

    async def close(self) -> None:
        if self._channel:
            await self._channel.close()

    async def _connect(self) -> None:
        allowed = await self._allowed()
        # One target cannot mix the two families, but IPv6 has a form for IPv4's addresses.
        target = "ipv6:" + ",".join(re.sub(r"^([\d.]+):", r"[::ffff:\1]:", each) for each in allowed)
        if target != self._target:
            await self.close()
            tls = self._settings.tls if self._settings.use_tls else None
            self._channel = open_channel(target, (tls and tls.server_name) or self._address, tls)
            self._models = model_service_pb2_grpc.ModelServiceStub(self._channel)
            self._predictions = prediction_service_pb2_grpc.PredictionServiceStub(self._channel)
            self._target = target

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
        """Reads where a label points from the model's metadata, which is the only call that says so."""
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
