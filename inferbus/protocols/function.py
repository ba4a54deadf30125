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
        if content_type == media.BLOCK:
            if not 0 < len(parse_request(body, jsontext.ARRAY, "a list")) <= self.settings.max_batch:
                raise InvalidRequest(f"a block must have from 1 to {self.settings.max_batch} rows")
            return Query(target, body, content_type)
        if (kind := media.kind_of(content_type)) == "json":
            parse_request(body, jsontext.ANY)
        elif kind == "text" and media.as_text(body, content_type) is None:
            raise InvalidRequest(f"the value is not valid {content_type}; name its charset in the content-type header")
        return Query(target, body, content_type, content_type)

    async def call(self, query: Query) -> Reply:
        if query.content_type == media.BLOCK:
            return await self._call_with_block(query)
        queries: Sequence[Query] = query.parsed or [query]
        pool, version = self.pool, self.version
        answer = await self._answer_to(queries[0], Batch(query.content_type, [each.body for each in queries]))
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

    async def _call_with_block(self, query: Query) -> Reply:
        """Answers with a list of outputs, or with null for the job to send the rows one by one and find the bad one."""
        rows = jsontext.items(query.body)
        reply = Reply(b"null", media.JSON)
        reply.version = self.version
        try:
            answer = await self._answer_to(query, Batch(media.JSON, rows))
        except Fault as fault:
            if fault.cause is Cause.UNREACHABLE:
                raise
            return reply
        outputs = b"[%b]" % b",".join(answer.outputs)
        if not (answer.error or answer.binary) and len(outputs) <= self.settings.max_reply_bytes:
            reply.body = outputs
        return reply

    async def _answer_to(self, first: Query, batch: Batch) -> Answer:
        future = self._answers[id(first)] = self.pool.call(batch)
        try:
            return await future
        finally:
            del self._answers[id(first)]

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
