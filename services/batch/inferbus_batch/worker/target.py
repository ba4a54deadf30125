"""Finds the name and the queue that a job's requests go to, within what its token may use."""

from fnmatch import fnmatchcase

from inferbus.config import Config
from inferbus.config.values import is_name, nearest
from inferbus.control.topic import with_layout
from inferbus.errors import InferbusError
from inferbus.jobs.endpoints import name_serving
from inferbus.kafka.connect import Admin
from inferbus.kafka.topics import exists
from inferbus_schemas.batches import Order


class Unusable(InferbusError):
    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code


async def target_of(order: Order, model: str, config: Config, admin: Admin) -> tuple[str, str]:
    """Returns the name and its queue, or raises Unusable."""
    knowing = await _knowing(model, config, admin)
    name = model if knowing else name_serving(model, config, lambda each: _matches(each, order.names))
    if not _matches(name, order.names):
        raise Unusable("forbidden", f"this token may not use {model[:100]!r}; add that to its `names`")
    if not (knowing or config.knows(name)):
        fix = "check the name, or start its forwarder or its stages"
        raise Unusable("model_not_found", f"no model or pipeline is named {model[:100]!r}; {fix}")
    topics = (knowing or config).topics(name)
    if topics.dialect != "native":
        raise Unusable("invalid_request", f"{name} answers in the `{topics.dialect}` dialect, which a job cannot read")
    if order.queue and order.queue not in topics.queues:
        raise Unusable("invalid_request", f"{name} has no queue {order.queue!r}; {nearest(order.queue, topics.queues)}")
    for queue in [order.queue] if order.queue else topics.queues_from_lowest or topics.queues:
        if _matches(queue, order.queues):
            return name, queue
    raise Unusable("forbidden", f"this token may use no queue of {name}; add one to its `queues`")


async def _knowing(name: str, config: Config, admin: Admin) -> Config | None:
    """Returns a config that knows the name's topics, if there is such a name."""
    if not is_name(name):
        return None
    config = await with_layout(admin, config, name)
    # Only a service creates a dead-letter topic.
    return config if config.knows(name) or await exists(admin, config.topics(name).dead_letter) else None


def _matches(name: str, patterns: list[str]) -> bool:
    return any(fnmatchcase(name, each) for each in patterns)
