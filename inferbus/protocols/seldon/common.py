"""What Seldon is over both transports."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import suppress

from inferbus.config.protocols import BUILT_IN
from inferbus.errors import InvalidRequest
from inferbus.payload import jsontext, media
from inferbus.protocols.base import ModelProtocol, Query, Reply, Target
from inferbus.protocols.replies import Shape, as_answer
from inferbus.protocols.seldon import batches, messages
from inferbus.transport.faults import Cause, Fault

ANSWER = Shape(("data", "jsonData", "strData", "binData", "customData"), is_open=True)


class Seldon(ModelProtocol):
    methods = ("predict", "feedback")
    versioned = BUILT_IN["seldon"].versioned

    @abstractmethod
    async def send(self, query: Query, *, as_json: bool) -> Reply:
        """Makes one call, and answers in the query's own encoding.

        It may raise ValueError for a reply that has none.
        """

    def prepare(self, target: Target, body: bytes, content_type: str) -> Query:
        if media.kind_of(content_type) == "json":
            return batches.prepare(target, body, mergeable=self.batching)
        return Query(target, body, media.PROTOBUF)

    async def call(self, query: Query) -> Reply:
        try:
            reply = await self.send(query, as_json=query.content_type == media.JSON)
            return _checked(reply, query)
        except InvalidRequest as error:
            raise Fault(Cause.REJECTED, str(error)) from None
        except ValueError as error:
            raise Fault(Cause.FAILED, f"the model's reply is not a Seldon message: {error}") from None

    def merge(self, queries: Sequence[Query]) -> Query:
        return batches.merge(queries)

    def split(self, reply: Reply, queries: Sequence[Query]) -> list[Reply]:
        return batches.split(reply, queries, self.settings.shared_fields)

    def other_fields(self, reply: Reply) -> Mapping[str, bytes]:
        return batches.other_fields(reply)


def converted(query: Query) -> bytes:
    """Returns the query's body in the other encoding."""
    convert = messages.to_protobuf if query.content_type == media.JSON else messages.to_json
    try:
        return convert(query.body, feedback=query.target.method == "feedback")
    except ValueError as error:
        raise InvalidRequest(f"the value is not a Seldon message: {error}") from None


def _checked(reply: Reply, query: Query) -> Reply:
    is_protobuf = query.content_type == media.PROTOBUF
    shown = Reply(messages.outline_json(reply.body), media.JSON) if is_protobuf else reply
    if b'"status"' in shown.body:
        _raise_failure(shown.body)
    if query.target.method == "predict":  # feedback has no answer
        shown = as_answer(shown, ANSWER)
    return reply if is_protobuf else shown


def _raise_failure(body: bytes) -> None:
    """Raises Fault for a failure that Seldon reports inside a reply that says OK."""
    with suppress(jsontext.NotJson, LookupError, TypeError):
        status = jsontext.loads(body)["status"]
        if status["status"] in ("FAILURE", 1):
            cause = Cause.REJECTED if status.get("code") == 400 else Cause.FAILED
            raise Fault(cause, str(status.get("info") or status.get("reason") or "the model reported a failure"))
