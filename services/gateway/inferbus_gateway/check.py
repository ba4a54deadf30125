"""What `inferbus check` tries of the gateway's settings."""

from inferbus.config import Config
from inferbus_gateway.tokens import read_tokens


def check_gateway(config: Config) -> None:
    config.gateway.check_is_guarded()
    if config.gateway.tokens_file:
        read_tokens(config.gateway.tokens_file)
