"""The public client: sends requests and reads their results."""

from inferbus.client.arrays import to_array, v2_request
from inferbus.client.asynchronous import AsyncClient
from inferbus.client.blocking import Client
from inferbus_schemas.result import Result

__all__ = ["AsyncClient", "Client", "Result", "to_array", "v2_request"]
