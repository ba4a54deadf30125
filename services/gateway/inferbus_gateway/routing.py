"""Routes, each declared once, for both the server and the OpenAPI document."""

import re
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from importlib.metadata import version
from typing import Any, Literal

from inferbus_gateway.answers import Answer
from inferbus_gateway.call import Call
from inferbus_gateway.refusal import Refusal

Handler = Callable[[Call], Awaitable[Answer]]
Role = Literal["anyone", "caller", "operator"]

PARAMETERS = {
    "wait": "How long to wait for the result, such as 5s.",
    "queue": "One of the name's queues. The header Inferbus-Queue does the same.",
    "deadline": "Drop the request if it is not served within this time, such as 2s.",
    "key": "The record's key, which picks its partition and its variant.",
    "emit": "true or false: whether the outcome is emitted. By default, it is only if the name has no source.",
    "method": "predict, explain, feedback, or a route that the config names.",
    "version": "A model version or label.",
    "model_endpoint_id": "The name of the model or pipeline.",
    "after": "The id after which the page starts.",
    "limit": "The most that the page holds.",
    "order": "asc or desc, by the time of creation.",
    "purpose": "batch or batch_output.",
    "since": "Only what happened within this time, such as 1h.",
    "id": "The request's id.",
}
SUBMITTING = "queue", "deadline", "key", "emit"

_PLACE = re.compile(r"\{(\w+)\}")


def plain_error(refusal: Refusal) -> Any:
    return {"error": {"code": refusal.code, "message": str(refusal)}}


@dataclass(frozen=True)
class Route:
    method: str
    path: str
    handler: Handler
    family: "Routes"
    query: tuple[str, ...]
    answers: Mapping[int, str]

    @cached_property
    def title(self) -> str:
        return f"{self.method} {self.path}"

    @property
    def pattern(self) -> str:
        """Returns the path for aiohttp, whose placeholders would otherwise match no id with a brace."""
        return _PLACE.sub(r"{\1:[^/]+}", self.path)


@dataclass
class Routes:
    """Routes that are for the same callers, and whose errors have the same shape."""

    title: str
    role: Role
    error: Callable[[Refusal], Any] = plain_error
    is_strict: bool = False  # a parameter that is not known is refused
    all: list[Route] = field(default_factory=list)

    def add(
        self, method: str, *paths: str, query: tuple[str, ...] = (), answers: Mapping[int, str] = {200: "Done."}
    ) -> Callable[[Handler], Handler]:
        def register(handler: Handler) -> Handler:
            self.all += [Route(method, path, handler, self, query, answers) for path in paths]
            return handler

        return register


def openapi(routes: Iterable[Route]) -> dict[str, Any]:
    paths: dict[str, dict[str, Any]] = {}
    for route in routes:
        text = {"schema": {"type": "string"}}
        parameters = [{"name": name, "in": "path", "required": True, **text} for name in _PLACE.findall(route.path)]
        parameters += [{"name": name, "in": "query", "description": PARAMETERS[name], **text} for name in route.query]
        if "queue" in route.query:
            repeats = "Submits with the same key are one request."
            parameters.append({"name": "Idempotency-Key", "in": "header", "description": repeats, **text})
        example = route.family.error(Refusal(404, "The cause, and the fix."))
        responses: dict[str, Any] = {str(status): {"description": words} for status, words in route.answers.items()}
        responses["default"] = {"description": "A refusal.", "content": {"application/json": {"example": example}}}
        operation: dict[str, Any] = {
            "summary": route.handler.__doc__,
            "tags": [route.family.title],
            "parameters": parameters,
        }
        if route.method == "POST":
            operation["requestBody"] = {"content": {"application/json": {"schema": {}}}}
        security = [] if route.family.role == "anyone" else [{"token": list[str]()}]
        paths.setdefault(route.path, {})[route.method.lower()] = operation | {
            "responses": responses,
            "security": security,
        }
    return {
        "openapi": "3.1.0",
        "info": {"title": "inferbus gateway", "version": version("inferbus")},
        "paths": paths,
        "components": {"securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}},
    }
