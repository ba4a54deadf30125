"""The stub model without its sockets. It stands in for the HTTP transport, so the protocols are the real ones."""

import asyncio

from multidict import CIMultiDict

from inferbus.protocols import make_protocol
from inferbus.transport.connection import Response
from inferbus.transport.faults import Cause, Fault
from tests.support.stub import Call, ScriptedModel


class FakeModel(ScriptedModel):
    url = "http://model"

    def __init__(self):
        super().__init__()
        self.latency = 0.002
        self._is_up = True
        self._open = {}  # a set would be gone through in another order in each run

    def behind(self, name, settings):
        """The protocol that the settings name, calling this model."""
        protocol = make_protocol(name, settings)
        self.base_path, protocol.http = protocol.http.base_path, self
        return protocol

    def start(self):
        self._is_up = True

    def stop(self):
        self._is_up = False
        self.reset_connections()

    def reset_connections(self):
        for connection in self._open:
            connection.cancel()

    async def post(self, path, body, content_type, extra=None, listener=None):
        self._connect()
        call = Call(path, {"content-type": content_type, **(extra or {})}, body, asyncio.get_running_loop().time())
        call.send_piece = listener and listener.hear
        connection = asyncio.create_task(self._serve(call))
        call.hang_up = connection.cancel
        self._open[connection] = None
        connection.add_done_callback(self._open.pop)
        try:
            return _response(await connection)
        except asyncio.CancelledError:
            if asyncio.current_task().cancelling():
                raise
            raise Fault(Cause.LOST, "the connection to model broke") from None

    async def ask(self, method, path, timeout=None):
        await asyncio.sleep(0.002)
        self._connect()
        return _response(self.readiness())

    async def close(self):
        pass

    async def _serve(self, call):
        answer = await self.answer(call)
        await asyncio.sleep(self.latency)
        return answer

    def _connect(self):
        if not self._is_up:
            raise Fault(Cause.UNREACHABLE, "cannot connect to model")


def _response(answer):
    return Response(answer.status, CIMultiDict(answer.headers), answer.body or b"")
