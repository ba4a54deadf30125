"""The forwarder's part of `inferbus check`."""

from inferbus.config import Config
from inferbus_forwarder.hooks.custom import CustomHook


def check_hooks(config: Config) -> None:
    for name, settings in config.models.items():
        for hook in settings.hooks.custom:
            CustomHook(config, name, hook)
