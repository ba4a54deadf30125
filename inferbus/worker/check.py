"""The part of `inferbus check` that builds what a service would, and connects to nothing."""

from inferbus.backends.model import Model
from inferbus.config import Config
from inferbus.config.protocols import BUILT_IN
from inferbus.config.steps import all_steps
from inferbus.protocols import make_protocol, model_of
from inferbus.registry.schemas import Schemas
from inferbus.step.flow import Flow
from inferbus.step.prompt import answer_schema
from inferbus.worker.errands import registry_lookups
from inferbus.worker.hooks import load_hooks


def check_steps(config: Config) -> None:
    for name in (*config.models, *config.pipelines):
        check_name(config, name)
        load_hooks(config, name)


def check_name(config: Config, name: str) -> None:
    """Raises ConfigError for a wrong expression or schema. It imports none of the operator's code."""
    Flow(name, config.owner(name))
    registry_lookups(config, name, Schemas())


def check_files(config: Config, name: str) -> None:
    """Raises ConfigError for a wrong `probe_file` or schema of a prompt. An older config would find it wrong too."""
    for label, settings in (each for step in all_steps(config, name) for each in step.models.items()):
        if settings.prompt:
            answer_schema(settings.prompt)
        if settings.probe_file and settings.protocol in BUILT_IN and not settings.over_grpc:
            Model(make_protocol(model_of(label), settings))
