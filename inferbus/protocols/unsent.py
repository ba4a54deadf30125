"""The protocol of a stage with branches or items, which keeps a request as it came for them to prepare."""

from inferbus.protocols.base import ModelProtocol, Query, Readiness, Reply, Target


class Unsent(ModelProtocol):
    versioned = False  # a version would not say which branch it is for

    def prepare(self, target: Target, body: bytes, content_type: str) -> Query:
        return Query(target, body, content_type)

    async def call(self, query: Query) -> Reply:
        raise NotImplementedError("only branches are called")

    async def readiness(self) -> Readiness:
        raise NotImplementedError("only branches are asked")
