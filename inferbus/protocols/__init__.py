"""One module for each way of talking to a model server. `base.py` has the questions that each answers."""

from pkgutil import resolve_name

from inferbus.config import StepSettings
from inferbus.config.protocols import BUILT_IN
from inferbus.config.steps import Step
from inferbus.errors import ConfigError, missing_extra
from inferbus.protocols.base import ModelProtocol
from inferbus.runtime.plugins import load_plugin


def protocols_of(step: Step) -> dict[str, ModelProtocol]:
    return {name: make_protocol(model_of(name), settings) for name, settings in step.models.items()}


def model_of(label: str) -> str:
    """Returns the default name of a model on its server. A variant has its step's."""
    return label.partition("/")[0]


def make_protocol(name: str, settings: StepSettings) -> ModelProtocol:
    if settings.mlflow:
        from inferbus.protocols.mlflow.follower import Mlflow

        return Mlflow(name, settings)
    if settings.fleet:
        from inferbus.protocols.fleet.protocol import Fleet

        return Fleet(name, settings, make_protocol)
    if settings.function:
        from inferbus.protocols.function import Function

        return Function(name, settings)
    if settings.protocol not in BUILT_IN:
        protocol = load_plugin(settings.protocol)
        if not (isinstance(protocol, type) and issubclass(protocol, ModelProtocol)):
            raise ConfigError(f"{settings.protocol} must be a subclass of inferbus.protocols.base.ModelProtocol")
        return protocol(name, settings)
    traits = BUILT_IN[settings.protocol]
    try:
        built_in: type[ModelProtocol] = resolve_name(
            f"{__name__}.{traits.over_grpc if settings.over_grpc else traits.over_http}"
        )
    except ModuleNotFoundError as error:
        if (error.name or "").startswith("tensorflow"):
            raise missing_extra("`tfserving` over gRPC", "tfserving") from None
        raise
    return built_in(name, settings)
