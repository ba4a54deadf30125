"""What TorchServe is over both transports. How rows travel depends on the server's envelope."""

import asyncio
from abc import abstractmethod
from collections.abc import Sequence

from inferbus.config import StepSettings
from inferbus.errors import InferbusError
from inferbus.payload import jsontext, media
from inferbus.protocols import rows
from inferbus.protocols.base import ModelProtocol, Query, Readiness, Reply, Target, Unsplittable, share_out
from inferbus.protocols.replies import Shape, as_answer
from inferbus.protocols.torchserve import forms
from inferbus.protocols.torchserve.forms import Asked, Instance
from inferbus.protocols.torchserve.management import Management
from inferbus.runtime.loop import first_of
from inferbus.transport.faults import Cause, Fault

# An envelope's own form goes as it is.
_PASSED_THROUGH = {("kserve", "v1"): Shape(("predictions", "explanations")), ("kservev2", "v2"): Shape(("outputs",))}


def cause_in(said: str) -> Cause | None:
    """Returns the cause of a failure.

    TorchServe's status codes mislead, but its words tell a raising handler from a full queue.
    """
    if "Token Authorization failed" in said or "Token Authentication failed" in said:
        return Cause.DENIED
    if "Model not found" in said or "Model version" in said:
        return Cause.UNAVAILABLE
    if "Worker died" in said:
        return Cause.LOST
    if "ServiceUnavailableException" in said or "has no worker to serve" in said:
        return Cause.OVERLOADED
    return Cause.FAILED if "Prediction failed" in said else None


class TorchServe(ModelProtocol):
    def __init__(self, name: str, settings: StepSettings) -> None:
        super().__init__(name, settings)
        self._envelope = settings.torchserve.envelope
        self._management = Management(self.target, settings)
        self.probe_timeout += settings.torchserve.ready_timeout
        self._slots = asyncio.Semaphore(settings.most_calls)

    @abstractmethod
    async def send(self, target: Target, row: Instance) -> Instance:
        """Makes one call."""

    def prepare(self, target: Target, body: bytes, content_type: str) -> Query:
        asked = forms.read(body, content_type, translate=self.settings.torchserve.translate)
        query = Query(target, body, content_type, rows=len(asked.rows), parsed=asked)
        # Only this envelope takes many rows in a call. Without it, TorchServe does its own batching.
        if self.batching and self._envelope == "kserve" and asked.rows and target.method == "predict":
            others = asked.form == "v1" and len(jsontext.decode(body, jsontext.OBJECT)) > 1
            if not (others or rows.may_be_rounded(array := _array(asked.rows))):
                query.group = target, rows.row_type(array, len(asked.rows))
        return query

    async def call(self, query: Query) -> Reply:
        asked: Asked = query.parsed
        if shape := _PASSED_THROUGH.get((self._envelope, asked.form)):
            return as_answer(await self.send(query.target, Instance(query.body, media.JSON)), shape)
        answers = await self._answer_rows(query.target, asked.rows)
        return forms.answer(asked, answers, query.target.model, query.target.method)

    def merge(self, queries: Sequence[Query]) -> Query:
        merged = Asked("v1", [row for query in queries for row in query.parsed.rows])
        return Query(queries[0].target, b'{"instances":%b}' % _array(merged.rows), media.JSON, parsed=merged)

    def split(self, reply: Reply, queries: Sequence[Query]) -> list[Reply]:
        try:
            answers = _unwrap_v1(reply)
        except ValueError as error:
            raise Unsplittable(str(error)) from None
        return [
            forms.answer(query.parsed, list(share), query.target.model, "predict")
            for query, share in zip(queries, share_out(answers, queries), strict=True)
        ]

    async def readiness(self) -> Readiness:
        """This follows every failed call, so it is where an expired key is renewed."""
        try:
            await self._management.renew_keys()
        except InferbusError as error:
            return Readiness(False, str(error))
        self.credentials.reread_soon()
        return await super().readiness()  # type: ignore[safe-super]

    async def model_readiness(self) -> Readiness:
        return await self._management.readiness()

    async def start(self) -> None:
        await self._management.start()

    async def close(self) -> None:
        await self._management.close()
        await super().close()

    async def _answer_rows(self, target: Target, asked: list[Instance]) -> list[Instance]:
        if self._envelope == "none":
            return await self._call_each(target, asked)
        try:
            if self._envelope == "kserve":
                answers = _unwrap_v1(await self.send(target, Instance(b'{"instances":%b}' % _array(asked), media.JSON)))
            else:
                body = jsontext.dumps({"inputs": forms.tensors_of(asked, "input-0")})
                reply = await self.send(target, Instance(body, media.JSON))
                answers = forms.rows_of(jsontext.loads(reply.body)["outputs"], len(asked))
            if len(answers) != len(asked):
                raise ValueError(f"it has {len(answers)} rows for {len(asked)}")
        except (ValueError, LookupError, TypeError) as error:
            raise Fault(Cause.FAILED, f"the reply does not fit the `{self._envelope}` envelope: {error}") from None
        return answers

    async def _call_each(self, target: Target, asked: list[Instance]) -> list[Instance]:
        answers, left = list(asked), enumerate(asked)

        async def work() -> None:
            for index, row in left:
                async with self._slots:
                    answers[index] = await self.send(target, forms.for_handler(row))

        try:
            async with asyncio.TaskGroup() as tasks:
                for _ in range(min(len(asked), self.settings.most_calls)):
                    tasks.create_task(work())
        except ExceptionGroup as group:
            raise first_of(group) from None
        return answers


def _array(some: list[Instance]) -> bytes:
    return jsontext.encode([forms.as_json(row) for row in some])


def _unwrap_v1(reply: Reply) -> list[Instance]:
    fields = jsontext.decode(reply.body, jsontext.OBJECT)
    answers = jsontext.decode(fields.get("predictions") or fields.get("explanations") or b"null", jsontext.ARRAY)
    return [Instance(jsontext.unmask(bytes(answer)), media.JSON) for answer in answers]
