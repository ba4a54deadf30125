"""An outbound HTTP proxy."""

import asyncio
import socket
from http.client import HTTPConnection, HTTPException
from urllib.parse import unquote, urlsplit

from inferbus.transport.credentials import basic_auth


class Proxy:
    def __init__(self, url: str) -> None:
        parts = urlsplit(url)
        self.host, self.port = parts.hostname or "", parts.port or 80
        self.headers: dict[str, str] = {}
        if parts.username is not None:
            self.headers["proxy-authorization"] = basic_auth(unquote(parts.username), unquote(parts.password or ""))

    async def tunnel(self, host: str, port: int, timeout: float) -> socket.socket:
        """Returns a socket that leads to that server. Raises OSError with the proxy's words."""
        connection = HTTPConnection(self.host, self.port, timeout=timeout)
        connection.set_tunnel(host, port, self.headers)
        try:
            await asyncio.to_thread(connection.connect)
        except HTTPException:
            raise OSError("what answers at `proxy` is no HTTP proxy") from None
        return connection.sock
