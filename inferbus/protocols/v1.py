"""`v1`: KServe's V1 protocol, `{"instances": […]}` in and `{"predictions": […]}` out."""

import re
from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache

from msgspec import DecodeError, Raw, Struct
from msgspec.json import Decoder

from inferbus.payload import jsontext, media
from inferbus.protocols import rows
from inferbus.protocols.base import Query, Readiness, Reply, Target, parse_request
from inferbus.protocols.replies import Shape
from inferbus.protocols.rest import RestProtocol, readiness_of, segment


class _OnlyInstances(Struct, gc=False):
    instances: list[Raw]


ANSWER = Shape(("predictions", "explanations", "outputs"), is_open=True)

_ONLY_INSTANCES = Decoder(_OnlyInstances)
_NO_FIELDS: dict[str, Raw] = {}


class V1(RestProtocol):
    methods: Collection[str] = ("predict", "explain")
    shape = ANSWER

    def prepare(self, target: Target, body: bytes, content_type: str) -> Query:
        if content_type != media.JSON and media.kind_of(content_type) != "json":
            return Query(target, body, content_type)
        return prepare_instances(target, body, mergeable=self.batching and target.method == "predict")

    def merge(self, queries: Sequence[Query]) -> Query:
        return merge_instances(queries)

    def split(self, reply: Reply, queries: Sequence[Query]) -> list[Reply]:
        return rows.split_field(reply, "predictions", queries, self.settings.shared_fields)

    def other_fields(self, reply: Reply) -> Mapping[str, bytes]:
        return rows.members(reply.body, but=("predictions",))

    def path(self, target: Target) -> str:
        return f"{self.model_path(target)}:{target.method}"

    def model_path(self, target: Target) -> str:
        version = f"/versions/{segment(target.version)}" if target.version else ""
        return f"{self.http.base_path}/v1/models/{segment(target.model)}{version}"

    async def model_readiness(self) -> Readiness:
        route = self.model_path(self.target)
        response = await self.http.ask("GET", route)
        if b'"ready":false' in b"".join(response.body.lower().split()).replace(b'"false"', b"false"):
            return Readiness(False, f"{route} says that the model is not ready")
        return readiness_of(route, response)


def prepare_instances(target: Target, body: bytes, *, mergeable: bool) -> Query:
    """Requests merge only if their rows are alike and all their other fields are the same."""
    # The commonest request is a few rows of numbers. Their type is in the punctuation, which repeats.
    punctuation = body.translate(None, b"0123456789-") if mergeable and len(body) < 2048 else b""
    kind = punctuation and _type_of_numbers(punctuation)
    if kind and (len(body) - len(punctuation) < 16 or not rows.has_long_number(body)):
        try:
            if instances := _ONLY_INSTANCES.decode(body).instances:
                return Query(target, body, media.JSON, (target, kind), len(instances), (instances, _NO_FIELDS))
        except DecodeError:
            pass
    fields = parse_request(body, jsontext.OBJECT, 'a JSON object such as {"instances": […]}')
    array = bytes(fields.pop("instances", b"")) if mergeable else b""
    instances = jsontext.ARRAY.decode(array) if array.startswith(b"[") else []
    if not instances or rows.may_be_rounded(array):
        return Query(target, body, media.JSON)
    group = target, rows.row_type(array, len(instances)) + (jsontext.encode(fields) if fields else b"")
    return Query(target, body, media.JSON, group, len(instances), (instances, fields))


def merge_instances(queries: Sequence[Query]) -> Query:
    instances = [row for query in queries for row in query.parsed[0]]
    return Query(queries[0].target, jsontext.encode({"instances": instances, **queries[0].parsed[1]}), media.JSON)


@lru_cache(maxsize=1024)
def _type_of_numbers(punctuation: bytes) -> bytes | None:
    match = re.fullmatch(rb'\s*\{\s*"instances"\s*:\s*(\[[][.,+eE\s]*\])\s*\}\s*', punctuation)
    if not match:
        return None
    # With a number of its type back in each place, it is JSON again.
    array = re.sub(rb"(?<=[\[,])[.+eE\s]*(?=[\],])", lambda cell: b"0.0" if cell[0].strip() else b"0", match[1])
    try:
        return rows.row_type(array, len(jsontext.decode(array, jsontext.ARRAY)))
    except jsontext.NotJson:
        return None
