"""The reloader's records: discovery events, commands, a fleet's state, a replica's status and heartbeats. Format 1."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

FleetName = Annotated[str, Meta(pattern=r"^[A-Za-z0-9_][A-Za-z0-9_./-]{0,199}\Z")]
ModelName = Annotated[str, Meta(pattern=r"^[A-Za-z0-9_][A-Za-z0-9_.-]{0,199}\Z")]
Address = Annotated[str, Meta(pattern=r"^([A-Za-z0-9_.-]{1,253}|\[[0-9a-fA-F:.]{2,45}\]):[0-9]{1,5}\Z")]
Label = Annotated[str, Meta(pattern=r"^[A-Za-z0-9_]{1,64}\Z")]
Version = Annotated[int, Meta(ge=0, le=2**63 - 1)]
Server = Literal["tfserving", "triton", "mlserver"]


class DiscoveryEvent(Struct):
    fleet: FleetName
    address: Address
    state: Literal["up", "down"]


class Model(Struct, frozen=True):
    base_path: Annotated[str, Meta(max_length=2048)]  # empty for Triton and MLServer, which have a repository
    versions: Annotated[tuple[Version, ...], Meta(max_length=100)]
    labels: Annotated[dict[Label, Version], Meta(max_length=100)] = {}


class Command(Struct, omit_defaults=True):
    id: Annotated[str, Meta(min_length=1, max_length=100)]  # a command with an id that was seen is not applied again
    fleet: FleetName
    action: Literal["add", "label", "unlabel", "revert", "remove", "apply", "reload"]
    model: ModelName | None = None
    version: Version | None = None
    label: Label | None = None
    base_path: Annotated[str, Meta(max_length=2048)] | None = None
    models: Annotated[dict[ModelName, Model], Meta(max_length=500)] | None = None


class Verdict(Struct):
    accepted: bool
    message: str
    revision: int


class Halt(Struct):
    reason: str
    revision: int


class Fleet(Struct, tag="fleet", tag_field="kind"):
    """What the reloader stores for a fleet, and publishes when it changes."""

    name: str
    revision: int = 0  # 0 until a command is accepted; until then no replica is touched
    replicas: list[str] = []
    desired: dict[str, Model] = {}
    proven: dict[str, Model] = {}  # what replicas are given: `desired`, once one of them has loaded it
    previous_stable: dict[str, int] = {}
    reverted_to: dict[str, int] = {}  # while stable stays there, another revert does nothing
    retired: dict[str, list[str]] = {}  # past models and labels, since a server cannot be asked what it holds
    halts: dict[str, Halt] = {}
    forced_reloads: int = 0
    verdicts: dict[str, Verdict] = {}  # of the latest commands, by id
    format: int = 1
    server: Server = "tfserving"


class Serving(Struct):
    versions: list[int]
    labels: dict[str, int]


class Replica(Struct, tag="replica", tag_field="kind"):
    fleet: str
    address: str
    state: Literal["in_step", "updating", "failed"]
    revision: int
    models: dict[str, Serving]
    reason: str | None = None
    format: int = 1


class ReloaderBeat(Struct, tag="reloader", tag_field="kind"):
    """Says that a reloader is at work. The record's timestamp says when."""

    format: int = 1


class Called(Struct):
    fleet: str
    model: str
    version: int
    replicas: list[str]


class ServiceBeat(Struct, tag="service", tag_field="kind"):
    """All the versions that one process still calls. It replaces the last with the same id."""

    id: str
    name: str
    calls: list[Called]
    format: int = 1
