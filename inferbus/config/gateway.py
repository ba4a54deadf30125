"""The settings of the gateway."""

from ipaddress import ip_address
from pathlib import Path

from inferbus.config.values import Count, Port, PositiveDuration, Section, Size, key
from inferbus.errors import ConfigError


class GatewaySettings(Section):
    port: Port = key(8700, "Where the API and the console are served. 0 picks a free port.")
    host: str = key("127.0.0.1", "The address to listen on. Any but loopback needs `tokens_file` or `no_auth`.")
    tokens_file: Path | None = key(None, "A YAML file of bearer tokens. It is read again when it changes.")
    no_auth: bool = key(False, "Let anyone who can reach it do anything, whatever its address.")
    host_names: list[str] = key([], "With no tokens, patterns for the public names by which callers reach it.")
    max_body_bytes: Size | None = key(None, "A larger body gets 413. Unset means 1MB, or the payload store's limit.")
    max_pending_bytes: Size = key("64MiB", "Bodies and answers in memory at once, shared among the tokens.")
    max_waiting: Count = key(
        10_000, "Callers that may wait for a result at once, shared among the tokens. More get 429."
    )
    max_wait: PositiveDuration = key("5m", "The longest that a caller may wait for a result.")
    max_lag: Count | None = key(None, "While more requests than this wait in a queue, a new one for it gets 429.")
    read_timeout: PositiveDuration = key(
        "10s", "How long a caller may take over its headers, or each 1MB of a body or an answer."
    )
    http_port: Port | None = key(None, "Also serve `/metrics`, `/healthz` and `/readyz` here, with no token.")
    http_host: str = key("127.0.0.1", "The address that `http_port` is bound to.")

    def check_is_guarded(self) -> None:
        if self.tokens_file and self.no_auth:
            raise ConfigError("the gateway has both tokens and --no-auth; give one of them")
        if not (self.tokens_file or self.no_auth or _is_loopback(self.host)):
            raise ConfigError(
                f"anyone who can reach {self.host} could use every model and the console; "
                "give --tokens-file, or --no-auth if something else guards it"
            )


def _is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
