"""The part of `inferbus check` that builds what a service would, and connects to nothing."""

from inferbus.config import Config
from inferbus.registry.schemas import Schemas
from inferbus.step.flow import Flow
from inferbus.worker.errands import registry_lookups
from inferbus.worker.hooks import load_hooks


def check_steps(config: Config) -> None:
    for name, owner in (config.models | config.pipelines).items():
        Flow(name, owner)
        registry_lookups(config, name, Schemas())
        load_hooks(config, name)
