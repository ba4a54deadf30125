"""The schema registry as a server, so that only the requests that need a schema wait for it."""

import asyncio

from inferbus.engine.request import Batch, Call
from inferbus.payload import media
from inferbus.payload.media import Body
from inferbus.protocols.base import Readiness
from inferbus.registry.client import Registry, RegistryProblem, load_file
from inferbus.registry.schemas import SchemaId, Schemas, Subject
from inferbus.transport.faults import Cause, Fault
from inferbus_schemas.result import ErrorCode

REFUSAL_KEPT = 5.0  # a schema that is unknown may yet be registered

_FETCHED = Body(b"", media.BINARY)


class SchemaLookups:
    """Fetches the schemas that records name. A query's group is a schema's id, so one call serves all that need it."""

    def __init__(self, registry: Registry, schemas: Schemas) -> None:
        self._registry = registry
        self._schemas = schemas

    async def call(self, batch: Batch) -> list[Body]:
        which = batch[0].query.group
        assert isinstance(which, SchemaId)
        try:
            await self.fetch(which)
        except RegistryProblem as problem:
            raise Fault(Cause.UNAVAILABLE, str(problem), code=ErrorCode.INVALID_REQUEST) from None
        return [_FETCHED] * len(batch)

    async def fetch(self, which: SchemaId) -> None:
        """Raises RegistryProblem."""
        if not self._schemas.has(which):
            self._schemas.add(which, codec := await self._registry.codec_for(which))
            if isinstance(codec, str):
                asyncio.get_running_loop().call_later(REFUSAL_KEPT, self._schemas.forget, which)

    async def readiness(self) -> Readiness:
        """Only a lookup shows how the registry is, since a proxy before it may allow no other route."""
        return Readiness(None)

    def has_begun(self, call: Call) -> bool:
        return False


class SubjectLookup:
    """Is ready once it has the schema that a subject's records are written with. Its calls only wait for that."""

    def __init__(self, registry: Registry, schemas: Schemas, subject: Subject) -> None:
        """Raises ConfigError if the subject's file is wrong."""
        self._registry = registry
        self._schemas = schemas
        self._subject = subject
        self._file = load_file(subject) if subject.file else None

    async def call(self, batch: Batch) -> list[Body]:
        return [_FETCHED] * len(batch)

    async def readiness(self) -> Readiness:
        try:
            if self._file:
                number, codec = await self._registry.register(self._subject, self._file)
            else:
                number, codec = await self._registry.latest(self._subject)
        except RegistryProblem as problem:
            return Readiness(False, str(problem))
        self._schemas.add_subject(self._subject, number, codec)
        return Readiness(True)

    def has_begun(self, call: Call) -> bool:
        return False
