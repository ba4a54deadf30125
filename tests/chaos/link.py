"""A TCP proxy that can be cut. As in a real partition, nothing is refused or reset: bytes just stop arriving."""

import asyncio
import threading
from contextlib import contextmanager, suppress
from functools import cache

import psutil

from inferbus.runtime.processes import free_port


class Link:
    def __init__(self, to_port):
        self.port = free_port()
        self._to_port = to_port
        self._is_cut = None  # takes a client's port
        self._loop = asyncio.new_event_loop()
        self._loop.run_until_complete(asyncio.start_server(self._carry, "127.0.0.1", self.port))
        threading.Thread(target=self._loop.run_forever, daemon=True).start()

    @contextmanager
    def cut(self, pid=None):
        """For everyone, or only for the process with that id."""

        @cache
        def is_cut(port):
            return not pid or port in {each.laddr.port for each in psutil.Process(pid).net_connections("tcp")}

        self._is_cut = is_cut
        try:
            yield
        finally:
            self._is_cut = None

    async def _carry(self, from_client, to_client):
        port = to_client.get_extra_info("peername")[1]
        try:
            from_server, to_server = await asyncio.open_connection("127.0.0.1", self._to_port)
        except OSError:
            to_client.transport.abort()
        else:
            await asyncio.gather(self._pump(from_client, to_server, port), self._pump(from_server, to_client, port))

    async def _pump(self, reader, writer, port):
        with suppress(OSError):
            while True:
                data = await reader.read(2**20)
                while (is_cut := self._is_cut) and is_cut(port):
                    await asyncio.sleep(0.05)
                if not data:
                    break
                writer.write(data)
                await writer.drain()
        writer.close()
