"""The stage's part of `inferbus check`."""

from inferbus.config import Config
from inferbus.flow.flow import Flow


def check_expressions(config: Config) -> None:
    for name, pipeline in config.pipelines.items():
        Flow(name, pipeline)
