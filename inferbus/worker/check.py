"""The part of `inferbus check` that builds what a service would, and connects to nothing."""

from inferbus.config import Config
from inferbus.registry.schemas import Schemas
from inferbus.step.flow import Flow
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
