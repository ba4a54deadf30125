"""`v1`: KServe's V1 protocol, `{"instances": […]}` in and `{"predictions": […]}` out."""

from collections.abc import Collection, Sequence

from inferbus import jsontext, media
from inferbus.protocols import rows
from inferbus.protocols.base import Query, Readiness, Reply, Target, parse_request
from inferbus.protocols.rest import RestProtocol, readiness_of, segment


class V1(RestProtocol):
    methods: Collection[str] = ("predict", "explain")

    def prepare(self, target: Target, body: bytes, content_type: str) -> Query:
        if media.kind_of(content_type) != "json":
            return Query(target, body, content_type)
        return prepare_instances(target, body, mergeable=self.batching and target.method == "predict")

    def merge(self, queries: Sequence[Query]) -> Query:
        return merge_instances(queries)

    def split(self, reply: Reply, queries: Sequence[Query]) -> list[Reply]:
        return rows.split_field(reply, "predictions", queries)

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
    fields = parse_request(body, jsontext.OBJECT, 'a JSON object such as {"instances": […]}')
    instances = bytes(fields.pop("instances", b"")) if mergeable else b""
    count = len(jsontext.ARRAY.decode(instances)) if instances.startswith(b"[") else 0
    if not count:
        return Query(target, body, media.JSON)
    group = target, rows.row_type(instances, count), jsontext.encode(fields) if fields else None
    return Query(target, body, media.JSON, group, count, (instances, fields))


def merge_instances(queries: Sequence[Query]) -> Query:
    _, fields = queries[0].parsed
    instances = rows.concatenate(query.parsed[0] for query in queries)
    return Query(queries[0].target, jsontext.encode({"instances": instances, **fields}), media.JSON)
