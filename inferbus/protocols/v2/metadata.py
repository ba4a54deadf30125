"""What a V2 server says of itself and of a model, over either transport, and what follows from it."""

from collections.abc import Awaitable, Callable
from typing import Any, Literal, TypeVar

import msgspec
from msgspec import Struct

from inferbus.protocols.base import Description, Target, batch_dimension_in
from inferbus.runtime.cache import RefreshingCache
from inferbus.transport.faults import Fault

T = TypeVar("T")
Kind = Literal["server", "model", "config"]

NOT_IN_JSON = "FP16", "BF16"


class _Tensor(Struct):
    name: str = ""
    datatype: str = ""
    shape: list[int] = []


class _Server(Struct):
    name: str = ""
    extensions: list[str] | None = None


class _Model(Struct):
    inputs: list[_Tensor] | None = None
    outputs: list[_Tensor] | None = None


class _Config(Struct):
    max_batch_size: int | None = None
    sequence_batching: dict[str, Any] | None = None


_TRITON = _Server("triton", ["binary_tensor_data"])


class Encodings(Struct, frozen=True):
    """How a server takes and gives values that JSON cannot hold."""

    speaks_binary: bool  # the binary tensor extension
    reads_base64: bool  # MLServer's `content_type: base64`
    has_binary_outputs: bool


def is_restricted(said: str) -> bool:
    """Whether Triton wants a header for that call."""
    return "is restricted" in said


class Metadata:
    def __init__(self, ask: Callable[[Kind, Target], Awaitable[Any]]) -> None:
        """`ask` gives the parsed answer, or None if the server has no such call. It may raise Fault."""
        self._ask = ask
        self.encodings = RefreshingCache(self._read_encodings)

    async def describe(self, target: Target) -> Description:
        config = await self._read(_Config, "config", target)
        if config is None:
            return Description(1, "its config is restricted, so requests are not merged; put the key in `headers`")
        if config.sequence_batching is not None:
            return Description(1, "the model keeps the state of sequences, so requests are not merged")
        if config.max_batch_size == 0:
            return Description(1, "the model has no batch dimension (max_batch_size is 0), so requests are not merged")
        if rows := config.max_batch_size:
            return Description(rows, f"the model's max_batch_size is {rows}, so a call holds at most that many rows")
        model = await self._read(_Model, "model", target) or _Model()
        tensors = (model.inputs or []) + (model.outputs or [])
        return batch_dimension_in({tensor.name: tensor.shape for tensor in tensors if tensor.shape})

    async def _read_encodings(self, target: Target) -> Encodings:
        server = await self._read(_Server, "server", target) or _TRITON
        # KServe speaks the extension, and does not list it.
        speaks_binary = "binary_tensor_data" in (server.extensions or ()) or server.name == "kserve"
        model = (await self._read(_Model, "model", target) if speaks_binary else None) or _Model()
        has_binary_outputs = any(tensor.datatype in (*NOT_IN_JSON, "BYTES") for tensor in model.outputs or ())
        return Encodings(speaks_binary, "mlserver" in server.name.lower(), has_binary_outputs)

    async def _read(self, form: type[T], kind: Kind, target: Target) -> T | None:
        """An answer of another form says nothing. None means that the call is restricted."""
        try:
            return msgspec.convert(await self._ask(kind, target), form, strict=False)  # protobuf's sizes are strings
        except msgspec.ValidationError:
            return form()
        except Fault as fault:
            if is_restricted(fault.message):
                return None
            raise
