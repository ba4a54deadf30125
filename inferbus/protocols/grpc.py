"""What the protocols have in common over gRPC: the usual meaning of a status, and the `health` URL."""

from abc import abstractmethod

from grpc import StatusCode

from inferbus.config import StepSettings
from inferbus.protocols.base import ModelProtocol, Readiness
from inferbus.protocols.causes import says_busy
from inferbus.protocols.rest import ask_health
from inferbus.transport.faults import Cause, Fault
from inferbus.transport.grpc import GrpcTransport, Refusal
from inferbus.transport.http import HttpTransport
from inferbus_schemas.result import ErrorCode

_CAUSES = {
    StatusCode.INVALID_ARGUMENT: Cause.REJECTED,
    StatusCode.FAILED_PRECONDITION: Cause.REJECTED,
    StatusCode.OUT_OF_RANGE: Cause.REJECTED,
    StatusCode.UNAUTHENTICATED: Cause.DENIED,
    StatusCode.PERMISSION_DENIED: Cause.DENIED,
    StatusCode.RESOURCE_EXHAUSTED: Cause.OVERLOADED,
    StatusCode.NOT_FOUND: Cause.UNAVAILABLE,
    StatusCode.UNAVAILABLE: Cause.UNAVAILABLE,
    StatusCode.UNIMPLEMENTED: Cause.UNAVAILABLE,  # the wrong server, or a gateway with no route yet
}


class GrpcProtocol(ModelProtocol):
    def __init__(self, name: str, settings: StepSettings) -> None:
        super().__init__(name, settings)
        self.grpc = GrpcTransport(settings, self.credentials)
        self._health = HttpTransport(settings.health, settings, self.credentials) if settings.health else None

    @abstractmethod
    async def model_readiness(self) -> Readiness:
        """Sends the protocol's own probe, unless `health` is set. It may raise Refusal."""

    def cause(self, code: StatusCode, details: str) -> Cause:
        is_busy = code is StatusCode.UNAVAILABLE and says_busy(details)
        return Cause.OVERLOADED if is_busy else _CAUSES.get(code, Cause.FAILED)

    async def unary(self, method: str, request: bytes) -> bytes:
        try:
            return await self.grpc.call(method, request)
        except Refusal as refusal:
            code, details = refusal.code, refusal.details
        if code is StatusCode.RESOURCE_EXHAUSTED and "exceeds max" in details.replace("larger than", "exceeds"):
            raise Fault(Cause.REJECTED, f"{details}; raise the server's limit", code=ErrorCode.TOO_LARGE)
        timed_out = ErrorCode.TIMEOUT if code is StatusCode.DEADLINE_EXCEEDED else None
        raise Fault(self.cause(code, details), details or f"the server answered {code.name}", code=timed_out)

    async def readiness(self) -> Readiness:
        if self._health and self.settings.health:
            return await ask_health(self._health, self.settings.health)
        try:
            return await self.model_readiness()
        except Refusal as refusal:
            said = f"the readiness probe got {refusal.code.name}: {refusal.details}"
            return Readiness(False if refusal.code is StatusCode.UNAVAILABLE else None, said)

    async def close(self) -> None:
        await self.grpc.close()
        if self._health:
            await self._health.close()
