"""Makes a request of a body that was sent to one of OpenAI's endpoints, in a call or on a line of a file."""

from collections.abc import Callable

from msgspec import Raw

from inferbus.config import Config, Topics

RESPONSES = "/v1/responses"
ENDPOINTS = {  # each with the field that its body needs
    "/v1/chat/completions": "messages",
    "/v1/completions": "prompt",
    "/v1/embeddings": "input",
    RESPONSES: "input",
}


def fits(fields: dict[str, Raw], endpoint: str) -> bool:
    """Says whether a forwarder will take the body for one of that endpoint."""
    needed = ENDPOINTS[endpoint]
    return needed in fields if endpoint == RESPONSES else next(filter(fields.get, ENDPOINTS.values()), None) == needed


def mark(fields: dict[str, Raw], endpoint: str, topics: Topics) -> str | None:
    """Returns the method that tells a response from an embedding, or marks the body to the same end."""
    if endpoint != RESPONSES:
        return None
    if not topics.later_stages:
        return "responses"
    fields.setdefault("instructions", Raw(b"null"))  # a method is for the first stage, so the body must tell
    return None


def name_serving(model: str, config: Config, may_use: Callable[[str], bool]) -> str:
    """Returns the name whose server knows its model as `model`, or else `model` itself."""
    return next((name for name, each in config.models.items() if each.model == model and may_use(name)), model)
