"""`openai`: chat, completions and embeddings, as vLLM and other compatible servers speak them."""

from collections.abc import Sequence

from msgspec import Raw
from msgspec.json import Decoder

from inferbus.config.protocols import BUILT_IN
from inferbus.errors import InvalidRequest
from inferbus.payload import jsontext, media
from inferbus.protocols.base import Query, Readiness, Reply, Target, Unsplittable, parse_reply, parse_request, share_out
from inferbus.protocols.rest import RestProtocol, sign_of_life

_ROUTES = {"chat": "chat/completions", "completions": "completions", "embeddings": "embeddings"}
_METHOD_BY_FIELD = {"messages": "chat", "prompt": "completions", "input": "embeddings"}
_ITEMS = Decoder(list[dict[str, Raw]])


class OpenAi(RestProtocol):
    methods = ("predict", *_ROUTES)
    versioned = BUILT_IN["openai"].versioned

    def prepare(self, target: Target, body: bytes, content_type: str) -> Query:
        fields = parse_request(body, jsontext.OBJECT, 'a JSON object such as {"messages": […]}')
        if bytes(fields.get("stream", b"")) == b"true":
            raise InvalidRequest("a result is one record, so it cannot be streamed; leave out `stream`")
        if "model" in fields:
            target = target._replace(model=str(jsontext.loads(bytes(fields["model"]))))
            self.check_model(target.model)
        else:
            fields["model"] = Raw(jsontext.encode(target.model))
            body = jsontext.encode(fields)
        method = _method(target, fields)
        texts = _texts(fields.pop("input")) if self.batching and method == "embeddings" and "input" in fields else []
        if not texts:
            return Query(target, body, media.JSON, parsed=(method, [], fields))
        return Query(target, body, media.JSON, jsontext.encode(fields), len(texts), (method, texts, fields))

    async def call(self, query: Query) -> Reply:
        return await self.post(query.target._replace(method=query.parsed[0]), query.body, media.JSON)

    def merge(self, queries: Sequence[Query]) -> Query:
        texts = [text for query in queries for text in query.parsed[1]]
        body = jsontext.encode({**queries[0].parsed[2], "input": texts})
        return Query(queries[0].target, body, media.JSON, parsed=queries[0].parsed)

    def split(self, reply: Reply, queries: Sequence[Query]) -> list[Reply]:
        fields = parse_reply(reply, jsontext.OBJECT)
        fields.pop("usage", None)  # it counts the whole call, and no request's share of it is known
        try:
            items = sorted(jsontext.decode(fields["data"], _ITEMS), key=lambda item: int(bytes(item["index"])))
        except (KeyError, ValueError) as error:
            raise Unsplittable(f"it is not a list of embeddings: {error}") from None
        if [int(bytes(item["index"])) for item in items] != list(range(len(items))):
            raise Unsplittable("its indexes have gaps or repeats")
        shares = ([{**item, "index": index} for index, item in enumerate(part)] for part in share_out(items, queries))
        return [Reply(jsontext.encode({**fields, "data": share}), reply.content_type) for share in shares]

    def path(self, target: Target) -> str:
        return f"{self.http.base_path or '/v1'}/{_ROUTES[target.method]}"

    async def model_readiness(self) -> Readiness:
        response = await self.http.ask("GET", f"{self.http.base_path or '/v1'}/models")
        return Readiness(True) if response.status == 200 else sign_of_life(response)


def _method(target: Target, fields: dict[str, Raw]) -> str:
    if target.method != "predict":
        return target.method
    for field, method in _METHOD_BY_FIELD.items():
        if field in fields:
            return method
    raise InvalidRequest("give `messages` for chat, `prompt` for a completion, or `input` for embeddings")


def _texts(value: Raw) -> list[Raw]:
    """The texts to embed. Token ids give none, and so go alone."""
    items = jsontext.ARRAY.decode(value) if bytes(value).startswith(b"[") else [value]
    return items if all(bytes(item).startswith(b'"') for item in items) else []
