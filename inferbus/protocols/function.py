"""A Python function in place of a server. It is given a list of values, and returns a list as long."""

import asyncio
from collections.abc import Sequence

from inferbus.config import StepSettings
from inferbus.errors import InvalidRequest
from inferbus.payload import jsontext, media
from inferbus.protocols.base import ModelProtocol, Query, Readiness, Reply, Target, parse_request
from inferbus.transport.faults import Cause, Fault, reply_too_large
from inferbus.transport.function_pool import FunctionPool
from inferbus.transport.function_worker import Answer, Batch, Setup


class Function(ModelProtocol):
    versioned = False
    keeps_time = True

    def __init__(self, name: str, settings: StepSettings) -> None:
        super().__init__(name, settings)
        setup = Setup(settings.function or "", settings.options, settings.max_worker_memory)
        self.pool = FunctionPool(setup, settings.workers, settings.timeout)
        self._answers: dict[int, asyncio.Future[Answer]] = {}  # of the running calls, by the id of their first query
        self.version: str | None = None  # of what `pool` runs

    @property
    def loaded(self) -> asyncio.Event:
        return self.pool.loaded

    def prepare(self, target: Target, body: bytes, content_type: str) -> Query:
        if (kind := media.kind_of(content_type)) == "json":
            parse_request(body, jsontext.ANY)
        elif kind == "text" and media.as_text(body, content_type) is None:
            raise InvalidRequest(f"the value is not valid {content_type}; name its charset in the content-type header")
        return Query(target, body, content_type, content_type)

    async def call(self, query: Query) -> Reply:
        queries: Sequence[Query] = query.parsed or [query]
        pool, version = self.pool, self.version
        future = self._answers[id(queries[0])] = pool.call(Batch(query.content_type, [q.body for q in queries]))
        try:
            answer = await future
        finally:
            del self._answers[id(queries[0])]
        if answer.error:
            pool.log_trace(answer)
            raise Fault(Cause.REJECTED if answer.blames_request else Cause.FAILED, answer.error)
        replies = [Reply(body, media.JSON) for body in answer.outputs]
        for place in answer.binary:
            replies[place].content_type = media.BINARY
        if max(map(len, answer.outputs)) > self.settings.max_reply_bytes:
            raise reply_too_large(self.settings.max_reply_bytes)
        reply = _Replies(b"", "", each=replies) if query.parsed else replies[0]
        reply.version = version
        return reply

    def merge(self, queries: Sequence[Query]) -> Query:
        return Query(queries[0].target, b"", queries[0].content_type, parsed=queries)

    def split(self, reply: Reply, queries: Sequence[Query]) -> list[Reply]:
        assert isinstance(reply, _Replies)
        return reply.each

    def is_queued(self, first: Query) -> bool:
        return id(first) in self._answers and not self.pool.is_at_work_on(self._answers[id(first)])

    async def readiness(self) -> Readiness:
        return Readiness(not self.pool.problem, self.pool.problem or "")

    async def run(self) -> None:
        await self.pool.run()


class _Replies(Reply, kw_only=True):
    """The reply to a merged call, which comes already split."""

    each: list[Reply]
