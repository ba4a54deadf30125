"""One module for each way of talking to a model server. `base.py` has the questions that each answers."""

from pkgutil import resolve_name

from inferbus.config import ModelSettings
from inferbus.protocols.base import ModelProtocol

# By import path, so that a service loads only the protocol that it speaks.
_PROTOCOLS = {
    "http": "inferbus.protocols.http:PlainHttp",
    "v1": "inferbus.protocols.v1:V1",
    "v2": "inferbus.protocols.v2:V2",
}


def make_protocol(name: str, settings: ModelSettings) -> ModelProtocol:
    protocol: ModelProtocol = resolve_name(_PROTOCOLS[settings.protocol])(name, settings)
    return protocol
