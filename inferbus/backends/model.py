"""A model server, as a backend calls it: it merges a batch, splits the reply, and keeps secrets out of errors."""

import asyncio
import codecs
import logging
import mimetypes
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from inferbus.engine.request import Attempt, Batch, Call
from inferbus.errors import ConfigError, InvalidRequest
from inferbus.payload import media
from inferbus.payload.echoes import without_echoes
from inferbus.payload.media import Body
from inferbus.protocols.base import Description, ModelProtocol, Query, Readiness, Target, TooManyRows, Unsplittable
from inferbus.protocols.sharing import Sharing
from inferbus.runtime.cache import RefreshingCache
from inferbus.transport.faults import Cause, Fault, timed_out
from inferbus_schemas.result import Usage

log = logging.getLogger(__name__)


class Model:
    def __init__(
        self,
        protocol: ModelProtocol,
        count_tokens: Callable[[Usage], None] = lambda _: None,
        *,
        hides_echoes: bool = False,
    ) -> None:
        """With `hides_echoes`, a failure's words lack what they repeat of its requests, even in the log."""
        self._hides_echoes = hides_echoes
        self._count_tokens = count_tokens
        self._protocol = protocol
        self._scrub = protocol.credentials.scrub
        self._descriptions = RefreshingCache(self._describe)
        self._sharing = Sharing(protocol.settings.shared_fields)
        self._remarks: set[str] = set()  # that have been logged
        self._was_ready = False
        if protocol.settings.probe_file:
            self._probe = self._read_probe(protocol.settings.probe_file)

    async def call(self, batch: Batch) -> list[Body]:
        protocol = self._protocol
        try:
            if len(batch) == 1:
                reply = await protocol.call(query := batch[0].asked_again or batch[0].query)
                batch[0].version = reply.version
                if reply.usage:
                    self._spend(batch[0], reply.usage)
                if protocol.batching and query.group is not None:
                    self._sharing.hear_single(query, protocol.other_fields(reply))
                return [reply]
            queries = [request.query for request in batch]
            most_rows = (await self._descriptions.get(queries[0].target)).most_rows
            if most_rows and sum([query.rows for query in queries]) > most_rows:
                raise TooManyRows(most_rows)
            self._sharing.check_before_call(queries)
            return self._shared_out(await protocol.call(protocol.merge(queries)), batch, queries)
        except Fault as fault:
            self._spend(batch[0], fault.usage)
            self._censor(fault, batch)
            if fault.cause is Cause.UNAVAILABLE and self._may_be_unknown(batch[0].query, fault):
                fault.cause = Cause.FAILED
            raise

    async def readiness(self) -> Readiness:
        try:
            async with asyncio.timeout(self._protocol.probe_timeout):
                ready, detail = await self._protocol.readiness()
        except (Fault, TimeoutError) as error:
            ready, detail = False, getattr(error, "message", "") or "the readiness probe timed out"
        except Exception as error:
            ready, detail = False, f"the readiness probe raised {error!r}"
        if ready is False:
            self._descriptions.forget()  # it may come back as another model
            self._sharing.forget()
        elif not self._was_ready:
            with suppress(Exception):  # it is only asked so that the log has its remark from the start
                async with asyncio.timeout(self._protocol.probe_timeout):
                    await self._descriptions.get(self._protocol.target)
        self._was_ready = ready is not False
        return Readiness(ready, self._scrub(detail))

    def has_begun(self, call: Call) -> bool:
        return not self._protocol.is_queued(call.batch[0].query)

    async def probe(self) -> Readiness:
        """Sends the operator's probe request, and discards the answer."""
        seconds = self._protocol.settings.timeout
        try:
            async with asyncio.timeout(seconds):
                if usage := (await self._protocol.call(self._probe)).usage:
                    self._count_tokens(usage)
        except TimeoutError:
            fault = timed_out("the model", seconds)
        except Fault as error:
            fault = error
        except Exception as error:
            fault = Fault(Cause.FAILED, repr(error))
        else:
            return Readiness(True)
        if fault.cause is Cause.OVERLOADED:
            return Readiness(None)
        hint = "; check probe_file" if fault.cause is Cause.REJECTED else ""
        return Readiness(False, self._scrub(f"the probe request failed: {fault.summary}{hint}"))

    async def _describe(self, target: Target) -> Description:
        description = await self._protocol.describe(target)
        if description.remark and description.remark not in self._remarks:
            self._remarks.add(description.remark)
            log.warning("%s", self._scrub(description.remark))
        return description

    def _read_probe(self, path: Path) -> Query:
        try:
            body = path.read_bytes().removeprefix(codecs.BOM_UTF8)
            return self._protocol.prepare(self._protocol.target, body, mimetypes.guess_type(path)[0] or media.JSON)
        except (OSError, InvalidRequest) as error:
            raise ConfigError(f"probe_file: cannot use {path}: {error}") from None

    def _censor(self, fault: Fault, batch: Batch) -> None:
        fault.message = self._scrub(fault.message)
        if self._hides_echoes:
            fault.message = without_echoes(fault.message, [attempt.query.body for attempt in batch])

    def _spend(self, attempt: Attempt, usage: Usage | None) -> None:
        if usage:
            attempt.usage = usage.plus(attempt.usage)
            self._count_tokens(usage)

    def _shared_out(self, reply: Body, batch: Batch, queries: list[Query]) -> list[Body]:
        """Returns each request's part of a reply.

        The first request bears the tokens of a reply that cannot be split.
        """
        try:
            replies = self._split(reply, queries)
        except Unsplittable:
            self._spend(batch[0], reply.usage)
            raise
        for attempt in batch if reply.version else ():
            attempt.version = reply.version
        for attempt, share in zip(batch, replies, strict=True) if reply.usage else ():
            self._spend(attempt, share.usage)
        return replies

    def _split(self, reply: Body, queries: list[Query]) -> list[Body]:
        """Has the protocol split a reply. A protocol may be the operator's own, so what it gives is checked."""
        replies = list(self._protocol.split(reply, queries))
        if len(replies) != len(queries):
            raise Unsplittable(f"the protocol's `split` gave {len(replies)} replies for {len(queries)} requests")
        self._sharing.check_merged(queries, self._protocol.other_fields(reply))
        return replies

    def _may_be_unknown(self, query: Query, fault: Fault) -> bool:
        """Whether the request named a model or version of its own, whose absence would be no outage."""
        usual = self._protocol.target
        is_usual = (query.target.model, query.target.version) == (usual.model, usual.version)
        return not is_usual and fault.http_status in (None, 400, 404)
