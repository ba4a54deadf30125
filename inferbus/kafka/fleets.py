"""The state of the reloader's fleets, from its status topic, and the heartbeats beside it."""

from collections.abc import Iterator
from contextlib import suppress

import msgspec

from inferbus.config import KafkaSettings
from inferbus.kafka.reader import Offsets, Reader
from inferbus.kafka.records import Record
from inferbus_schemas.fleets import Fleet, ReloaderBeat, Replica, ServiceBeat

BEAT_INTERVAL, SILENT_AFTER = 5.0, 30.0

_BEAT: msgspec.json.Decoder[ReloaderBeat | ServiceBeat] = msgspec.json.Decoder(ReloaderBeat | ServiceBeat)
_STATUS: msgspec.json.Decoder[Fleet | Replica] = msgspec.json.Decoder(Fleet | Replica)


def status_topic(kafka: KafkaSettings) -> str:
    return f"{kafka.prefix}.fleets.status"


def heartbeats_topic(kafka: KafkaSettings) -> str:
    return f"{kafka.prefix}.fleets.heartbeats"


def heartbeats_in(records: list[Record]) -> Iterator[ReloaderBeat | ServiceBeat]:
    for record in records:
        with suppress(ValueError, RecursionError):
            yield _BEAT.decode(record.value or b"")


class FleetStates:
    """The latest state of every fleet and replica."""

    def __init__(self) -> None:
        self.fleets: dict[str, Fleet] = {}
        self.replicas: dict[tuple[str, str], Replica] = {}

    @property
    def in_use(self) -> dict[str, Fleet]:
        """A refused command leaves a record that holds only its verdict."""
        return {name: each for name, each in self.fleets.items() if each.revision or each.replicas}

    async def catch_up(self, reader: Reader) -> Offsets:
        """Reads the status topic to its end, and returns where that is."""
        ends = await reader.end_offsets()
        async for records in reader.between(await reader.first_offsets(), ends):
            self.read(records)
        return ends

    def read(self, records: list[Record]) -> None:
        for record in records:
            with suppress(ValueError, RecursionError):
                status = _STATUS.decode(record.value or b"")
                if isinstance(status, Replica):
                    self.replicas[status.fleet, status.address] = status
                else:
                    self.fleets[status.name] = status
            if record.value is None:
                fleet, _, address = (record.key or b"").decode(errors="replace").partition(" ")
                self.replicas.pop((fleet, address), None)
