"""Deletes topics and groups, and changes some of a topic's settings."""

from collections.abc import Mapping, Sequence
from typing import Any

from aiokafka import errors
from aiokafka.admin.config_resource import ConfigResourceType
from aiokafka.protocol.admin import DeleteGroupsRequest
from aiokafka.protocol.api import Request, RequestStruct, Response
from aiokafka.protocol.types import Array, Boolean, Int8, Int16, Int32, Schema, String

from inferbus.errors import InferbusError
from inferbus.kafka.private import Admin, ask

_TEXT = String("utf-8")
_SET = 0
_IS_GONE = errors.NoError, errors.UnknownTopicOrPartitionError, errors.GroupIdNotFound


class _Altered(Response):  # type: ignore[misc]
    API_KEY, API_VERSION = 44, 0
    SCHEMA = Schema(
        ("throttle_time_ms", Int32),
        ("responses", Array(("error", Int16), ("message", _TEXT), ("type", Int8), ("name", _TEXT))),
    )


class _Alteration(RequestStruct):  # type: ignore[misc]
    API_KEY, API_VERSION, RESPONSE_TYPE = 44, 0, _Altered
    _CONFIGS = Array(("name", _TEXT), ("operation", Int8), ("value", _TEXT))
    SCHEMA = Schema(
        ("resources", Array(("type", Int8), ("name", _TEXT), ("configs", _CONFIGS))), ("validate_only", Boolean)
    )


class _IncrementalAlterConfigs(Request[_Alteration]):  # type: ignore[misc]
    """aiokafka has only the older request, which resets every setting that it does not name."""

    API_KEY = 44

    def __init__(self, topic: str, settings: Mapping[str, str]) -> None:
        self._resource = ConfigResourceType.TOPIC, topic, [(name, _SET, value) for name, value in settings.items()]

    def build(self, version: Any) -> Any:
        return version([self._resource], False)


async def alter_topic(admin: Admin, topic: str, settings: Mapping[str, str]) -> None:
    """Leaves the topic's other settings as they are."""
    ((code, message, *_),) = (await ask(admin, _IncrementalAlterConfigs(topic, settings))).responses
    if code:
        raise InferbusError(f"cannot change the topic {topic}: {_words(code, 'AlterConfigs', message)}")


async def delete_topics(admin: Admin, topics: Sequence[str]) -> None:
    for topic, code in (await admin.delete_topics(list(topics))).topic_error_codes if topics else ():
        if errors.for_code(code) not in _IS_GONE:
            raise InferbusError(f"cannot delete the topic {topic}: {_words(code, 'Delete')}")


async def delete_groups(admin: Admin, groups: Sequence[str]) -> None:
    for group in groups:
        ((_, code),) = (await ask(admin, DeleteGroupsRequest([group]), await admin.find_coordinator(group))).results
        if errors.for_code(code) not in _IS_GONE:
            raise InferbusError(f"cannot delete the group {group}: {_words(code, 'Delete')}")


def _words(code: int, right: str, message: str | None = None) -> str:
    error = errors.for_code(code)
    if error in (errors.TopicAuthorizationFailedError, errors.GroupAuthorizationFailedError):
        return f"Kafka does not let this user; grant it {right} on that"
    return message or str(error.message)
