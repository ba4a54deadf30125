"""For programs and people that use the bus: send requests, read results, look at lag."""

from inferbus.client.arrays import to_array, v2_request
from inferbus.client.asynchronous import AsyncClient
from inferbus.client.blocking import Client
from inferbus_schemas.result import Result

__all__ = ["AsyncClient", "Client", "Result", "to_array", "v2_request"]
