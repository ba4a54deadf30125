"""inferbus puts model servers behind Kafka. Start with `Client` or `AsyncClient`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from inferbus.errors import InferbusError, ResultTimeout, StreamError

if TYPE_CHECKING:
    from inferbus.client import AsyncClient, Client, Result, to_array, v2_request

__all__ = ["AsyncClient", "Client", "InferbusError", "Result", "ResultTimeout", "StreamError", "to_array", "v2_request"]


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that the command line does not pay for Kafka's and numpy's imports.
    if name in __all__:
        return getattr(import_module("inferbus.client"), name)
    raise AttributeError(f"module 'inferbus' has no attribute {name!r}")
