"""What the updater asks of a replica, whatever server it runs. Every call has a deadline."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping

from grpc import StatusCode

from inferbus.config.reloader import ReloaderSettings
from inferbus.transport.allowed import AllowedAddresses
from inferbus.transport.faults import Fault
from inferbus_reloader.planner import Models, Observed


class ServerFailed(Exception):
    def __init__(self, message: str, code: StatusCode = StatusCode.UNAVAILABLE) -> None:
        super().__init__(message)
        self.code = code


class LoadFailed(ServerFailed):
    """The model is at fault, and not the replica."""


class Driver(ABC):
    remark: str | None = None  # what the server could not do, though it is in step

    def __init__(self, address: str, settings: ReloaderSettings) -> None:
        self._address = address
        self._settings = settings
        self._addresses = AllowedAddresses(address, settings.allow_addresses)

    @abstractmethod
    async def observe(self, labels_by_model: Mapping[str, Collection[str]]) -> Observed:
        """Returns what the replica holds of those models, and where those labels point."""

    @abstractmethod
    async def push(self, config: Models, timeout: float) -> None:
        """Loads versions, points labels, and unloads what was observed and is not in the config."""

    @abstractmethod
    async def close(self) -> None: ...

    def force_next_push(self) -> None:  # noqa: B027
        """Makes the next push reach the server even if it changes nothing."""

    async def _allowed(self) -> list[str]:
        try:
            return await self._addresses.look_up()
        except Fault as fault:
            raise ServerFailed(fault.message) from None
