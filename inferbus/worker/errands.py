"""Builds the backends that a request may need beside its model: the payload store, the registry and its source."""

from collections.abc import Collection, Hashable
from math import inf
from typing import TYPE_CHECKING, Any, NamedTuple

from inferbus.backends.calls import Calls
from inferbus.backends.store import StoreServer, WithinMemory
from inferbus.backends.table.source import SourceTable, TableServer
from inferbus.backends.table.turns import TurnWaiter
from inferbus.backends.wrapper import Unpaused
from inferbus.config import Config
from inferbus.config.step import EngineSettings
from inferbus.engine.decide.queues import Queue
from inferbus.engine.ports import Backend, Server
from inferbus.payload.store import PayloadStore
from inferbus.registry.schemas import Schemas, Subject, codec_class, subjects_of
from inferbus.step.formats.format import Errand

if TYPE_CHECKING:
    from inferbus.backends.registry import SchemaLookups, SubjectLookup
    from inferbus.registry.client import Registry

PAYLOADS_AT_ONCE, LOOKUPS_AT_ONCE = 16, 4
_ALL_THAT_WAIT = {"max_batch": 10_000, "max_batch_bytes": 2**40}


class Lookups(NamedTuple):
    registry: "Registry"
    by_id: "SchemaLookups"
    by_subject: dict[Subject, "SubjectLookup"]


def registry_lookups(config: Config, name: str, schemas: Schemas) -> Lookups | None:
    """Returns None if the name has no use for a registry. Raises if it lacks the extra, or a schema's file is wrong."""
    owner = config.owner(name)
    subjects = [subject for emit in owner.emit for subject in subjects_of(emit) if subject]
    if not (subjects or (owner.source and owner.source.needs_registry)):
        return None
    from inferbus.backends.registry import SchemaLookups, SubjectLookup  # httpx is slow to import
    from inferbus.registry.client import Registry

    formats = (owner.source.format, owner.source.key_format) if owner.source else ()
    for kind in {subject.kind for subject in subjects} | ({"AVRO", "PROTOBUF"} & {each.upper() for each in formats}):
        codec_class(kind)
    registry = Registry(config.schema_registry, reads_connect_types=bool(owner.source and owner.source.envelope))
    by_subject = {subject: SubjectLookup(registry, schemas, subject) for subject in subjects}
    return Lookups(registry, SchemaLookups(registry, schemas), by_subject)


def errand_backends(
    step: EngineSettings,
    queues: Collection[Queue],
    store: PayloadStore | None,
    lookups: Lookups | None,
    table: SourceTable | None,
) -> dict[Hashable, Backend]:
    """Returns a backend for each kind of errand.

    Only a load waits out a pause. The other errands take no memory, and may be the last step to an outcome.
    """

    def calls(subject: str, server: Server, settings: dict[str, Any], *, is_up: bool = True, **options: Any) -> Calls:
        usual = {"timeout": step.timeout, "retry": step.retry, "idle_probe_interval": 0}
        own = EngineSettings().model_copy(update=usual | settings)
        return Calls(subject, own, server, [], is_up=is_up, clients="the requests that need it", **options)

    backends: dict[Hashable, Backend] = {}
    if store:
        at_once = {"concurrency": PAYLOADS_AT_ONCE}
        loads = calls("the payload store", StoreServer.loading(store), at_once, has_queues=len(queues) > 1)
        backends[Errand.LOAD] = WithinMemory(loads, queues, step.max_pending_bytes)
        backends[Errand.MEASURE] = Unpaused(calls("the payload store", StoreServer.measuring(store), at_once))
        backends[Errand.SAVE] = Unpaused(calls("the payload store", StoreServer.saving(store), at_once))
    if lookups:
        by_id = _ALL_THAT_WAIT | {"concurrency": LOOKUPS_AT_ONCE}
        backends[Errand.SCHEMA] = Unpaused(calls("the schema registry", lookups.by_id, by_id))
        for subject, lookup in lookups.by_subject.items():
            backends[subject] = Unpaused(calls(f"the subject {subject.name}", lookup, _ALL_THAT_WAIT, is_up=False))
    if table:
        one_reading = _ALL_THAT_WAIT | {"concurrency": 1, "timeout": inf}
        backends[Errand.CHECK] = Unpaused(calls(f"the source {table.topic}", TableServer(table.check), one_reading))
        backends[Errand.TURN] = TurnWaiter(
            table.turns, calls("what was emitted", TableServer(table.recall), one_reading)
        )
    return backends
