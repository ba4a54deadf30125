"""One module for each way of talking to a model server. `base.py` has the questions that each answers."""

from pkgutil import resolve_name

from inferbus.config import StepSettings
from inferbus.errors import ConfigError, missing_extra
from inferbus.protocols.base import ModelProtocol
from inferbus.runtime.plugins import load_plugin

# Over HTTP and over gRPC. By import path, so that a service loads only what it speaks.
_PROTOCOLS = {
    "http": ("http:PlainHttp", ""),
    "v1": ("v1:V1", ""),
    "v2": ("v2.rest:V2Rest", "v2.grpc:V2Grpc"),
    "tfserving": ("tfserving.rest:TfServingRest", "tfserving.grpc:TfServingGrpc"),
    "torchserve": ("torchserve.rest:TorchServeRest", "torchserve.grpc:TorchServeGrpc"),
    "seldon": ("seldon.rest:SeldonRest", "seldon.grpc:SeldonGrpc"),
    "openai": ("openai:OpenAi", ""),
}


def make_protocol(name: str, settings: StepSettings) -> ModelProtocol:
    if settings.protocol not in _PROTOCOLS:
        protocol = load_plugin(settings.protocol)
        if not (isinstance(protocol, type) and issubclass(protocol, ModelProtocol)):
            raise ConfigError(f"{settings.protocol} must be a subclass of inferbus.protocols.base.ModelProtocol")
        return protocol(name, settings)
    try:
        built_in: type[ModelProtocol] = resolve_name(f"{__name__}.{_PROTOCOLS[settings.protocol][settings.over_grpc]}")
    except ModuleNotFoundError as error:
        if (error.name or "").startswith("tensorflow"):
            raise missing_extra("`tfserving` over gRPC", "tfserving") from None
        raise
    return built_in(name, settings)
