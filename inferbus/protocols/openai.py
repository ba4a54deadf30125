"""`openai`: chat, completions, responses and embeddings, as vLLM and other compatible servers speak them."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import accumulate, pairwise
from typing import Any

from msgspec import Raw
from msgspec.json import Decoder

from inferbus.config import StepSettings
from inferbus.config.protocols import BUILT_IN
from inferbus.errors import InvalidRequest
from inferbus.payload import jsontext, media
from inferbus.payload.exact import kind_of
from inferbus.protocols.base import (
    Description,
    Query,
    Readiness,
    Reply,
    Target,
    Unsplittable,
    parse_reply,
    parse_request,
    share_out,
)
from inferbus.protocols.limits import RateLimit, rate_limits
from inferbus.protocols.openai_stream import Streaming
from inferbus.protocols.replies import Shape, as_answer, no_answer
from inferbus.protocols.rest import sign_of_life
from inferbus.protocols.rows import members
from inferbus.protocols.usage import as_usage, usage_in
from inferbus.transport.connection import Response
from inferbus.transport.faults import Cause, Fault

ROUTES = {
    "chat": "chat/completions",
    "completions": "completions",
    "embeddings": "embeddings",
    "responses": "responses",
}
_METHOD_BY_FIELD = {"messages": "chat", "prompt": "completions", "input": "embeddings"}
_ANSWERS = {"chat": Shape(("choices",)), "completions": Shape(("choices",)), "embeddings": Shape(("data",))}
_ANSWERS["responses"] = Shape(("output",))
# A body with `input` is for embeddings, unless it has one of these.
_ONLY_FOR_RESPONSES = {"instructions", "max_output_tokens", "previous_response_id", "reasoning", "text", "tools"}
_A_ROUTE = re.compile(f"/({'|'.join(ROUTES.values())})$")
_DEFINED_FIELDS = "data", "usage", "object", "model", "id", "created", "system_fingerprint"
_ITEMS = Decoder(list[dict[str, Raw]])


class OpenAi(Streaming):
    methods = ("predict", *ROUTES)
    versioned = BUILT_IN["openai"].versioned

    def __init__(self, name: str, settings: StepSettings) -> None:
        super().__init__(name, settings)
        self._root = _A_ROUTE.sub("", self.http.base_path) if self.http.base_path else "/v1"
        self._is_root_known = self._root.endswith("/v1")
        self.rate_limits: dict[str, RateLimit] = {}

    def prepare(self, target: Target, body: bytes, content_type: str) -> Query:
        fields = parse_request(body, jsontext.OBJECT, 'a JSON object such as {"messages": […]}')
        if bytes(fields.get("stream", b"")) == b"true":
            raise InvalidRequest("leave out `stream`; to have tokens streamed, give the header inferbus-stream: true")
        if "model" in fields:
            if isinstance(model := jsontext.loads(bytes(fields["model"])), dict | list):
                raise InvalidRequest(f"`model` is {kind_of(model)}, and must be a string")
            target = target._replace(model=str(model))
            self.check_model(target.model)
        else:
            fields["model"] = Raw(jsontext.encode(target.model))
            body = jsontext.encode(fields)
        method = _method(target, fields)
        texts = _texts(fields.pop("input")) if self.batching and method == "embeddings" and "input" in fields else []
        if not texts:
            return Query(target, body, media.JSON, parsed=(method, [], fields))
        return Query(target, body, media.JSON, jsontext.encode(fields), len(texts), (method, texts, fields))

    def model_in(self, body: bytes) -> str | None:
        with suppress(jsontext.NotJson, KeyError):
            return str(jsontext.loads(bytes(jsontext.decode(body, jsontext.OBJECT)["model"])))
        return None

    def without_model(self, body: bytes) -> bytes:
        fields = jsontext.decode(body, jsontext.OBJECT)
        del fields["model"]
        return jsontext.encode(fields)

    async def call(self, query: Query) -> Reply:
        method = query.parsed[0]
        reply = await self.post(query.target._replace(method=method), query.body, media.JSON)
        return with_usage(reply, _ANSWERS.get(method))

    def read(self, response: Response) -> Reply:
        self.rate_limits.update(rate_limits(response.headers))
        return super().read(response)

    def fault(self, response: Response) -> Fault:
        self.rate_limits.update(rate_limits(response.headers))
        return super().fault(response)

    def merge(self, queries: Sequence[Query]) -> Query:
        texts = [text for query in queries for text in query.parsed[1]]
        body = jsontext.encode({**queries[0].parsed[2], "input": texts})
        return Query(queries[0].target, body, media.JSON, parsed=queries[0].parsed)

    def split(self, reply: Reply, queries: Sequence[Query]) -> list[Reply]:
        fields = parse_reply(reply, jsontext.OBJECT)
        try:
            items = sorted(jsontext.decode(fields["data"], _ITEMS), key=lambda item: int(bytes(item["index"])))
        except (KeyError, ValueError):
            raise Unsplittable("its `data` is not a list of embeddings, each with an `index`") from None
        if [int(bytes(item["index"])) for item in items] != list(range(len(items))):
            raise Unsplittable("its indexes have gaps or repeats")
        shares = ([{**item, "index": index} for index, item in enumerate(part)] for part in share_out(items, queries))
        usages = _usage_shares(fields.pop("usage", Raw()), [sum(map(len, query.parsed[1])) for query in queries])
        return [
            Reply(jsontext.encode({**fields, "data": share, **usage}), reply.content_type, as_usage(usage.get("usage")))
            for share, usage in zip(shares, usages, strict=True)
        ]

    def other_fields(self, reply: Reply) -> Mapping[str, bytes]:
        return members(reply.body, but=_DEFINED_FIELDS)

    def path(self, target: Target) -> str:
        return f"{self._root}/{ROUTES[target.method]}"

    async def describe(self, target: Target) -> Description:
        response = await self.http.ask("GET", f"{self._root}/models")
        with suppress(jsontext.NotJson, LookupError, TypeError):
            names = sorted(str(model["id"]) for model in jsontext.loads(response.body)["data"])
            if target.model not in names:
                listed = ", ".join(names[:10]) or "none"
                return Description(None, f"the server lists no model {target.model!r}; set `model` to one of: {listed}")
        return Description()

    async def readiness(self) -> Readiness:
        if not self._is_root_known:
            await self._find_root()
        return await super().readiness()

    async def model_readiness(self) -> Readiness:
        response = await self.http.ask("GET", f"{self._root}/models")
        return Readiness(True) if response.status == 200 else sign_of_life(response)

    async def _find_root(self) -> None:
        """Finds the API's root.

        The URL's path may be the API's root, as in OpenAI's clients, or a gateway's prefix that comes before /v1.
        """
        for root in (self._root, f"{self._root}/v1"):
            status = (await self.http.ask("GET", f"{root}/models")).status
            if status == 200:
                self._root, self._is_root_known = root, True
                self._paths.clear()
            if status != 404:
                return


def with_usage(reply: Reply, shape: Shape | None) -> Reply:
    """Returns the checked reply with its token counts. A Fault has them too, since those tokens were spent."""
    usage = usage_in(reply.body)
    try:
        reply = _checked(reply, shape) if shape else reply
    except Fault as fault:
        fault.usage = usage
        raise
    return Reply(reply.body, reply.content_type, usage)


def _checked(reply: Reply, shape: Shape) -> Reply:
    """Raises Fault if the reply reports a failure.

    A gateway that has already said OK reports a failure in an empty list, or in the choice.
    """
    reply = as_answer(reply, shape)
    fields = jsontext.decode(reply.body, jsontext.OBJECT)
    items = bytes(fields[shape.fields[0]])
    if not re.match(rb"\[\s*\{", items) or bytes(fields.get("status", b"")) in (b'"failed"', b'"cancelled"'):
        raise no_answer(reply.body, shape)
    if b'"error"' in items or b'"abort"' in items:
        for item in jsontext.loads(items):
            if isinstance(item, dict) and item.get("finish_reason") == "abort":  # vLLM is pausing or shutting down
                raise Fault(Cause.UNAVAILABLE, "the server gave up in mid-answer, with `finish_reason: abort`")
            if isinstance(item, dict) and (item.get("error") or item.get("finish_reason") == "error"):
                raise no_answer(jsontext.dumps(item), shape)
    return reply


def _usage_shares(usage: Raw, sizes: list[int]) -> list[dict[str, Any]]:
    """Shares each count of a merged call by the size of the requests' texts, so that the shares add up to it."""
    counts = jsontext.loads(bytes(usage)) if usage else None
    if not isinstance(counts, dict):
        return [{} for _ in sizes]
    whole = sum(sizes)

    def share(count: Any, start: int, end: int) -> Any:
        if type(count) is float:  # a cost
            return count * (end - start) / whole
        return count * end // whole - count * start // whole if type(count) is int else None

    bounds = pairwise(accumulate(sizes, initial=0))
    return [{"usage": {name: share(count, *each) for name, count in counts.items()}} for each in bounds]


def _method(target: Target, fields: dict[str, Raw]) -> str:
    if target.method != "predict":
        return target.method
    for field, method in _METHOD_BY_FIELD.items():
        if field in fields:
            return "responses" if field == "input" and fields.keys() & _ONLY_FOR_RESPONSES else method
    raise InvalidRequest("give `messages` for chat, `prompt` for a completion, or `input` for embeddings")


def _texts(value: Raw) -> list[Raw]:
    """Returns the texts to embed. A request of token ids has none, and so goes alone."""
    items = jsontext.ARRAY.decode(value) if bytes(value).startswith(b"[") else [value]
    return items if all(bytes(item).startswith(b'"') for item in items) else []
