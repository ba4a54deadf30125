"""The settings for other people's topics: the one that events come from, those that get plain records, and schemas."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, FilePath, field_validator, model_validator

from inferbus.config.step import TlsSettings
from inferbus.config.values import (
    ExpressionText,
    HeaderName,
    HeaderValue,
    HttpUrl,
    Name,
    Section,
    key,
    parse_time,
    secret,
)
from inferbus_schemas.control import DEFAULT_QUEUE

Status = Literal["ok", "error", "dropped"]
ValueFormat = Literal["json", "avro", "protobuf", "raw"]
KeyFormat = Literal["text", "json", "avro", "protobuf", "raw"]

WITH_SCHEMAS = "avro", "protobuf"


def _one_or_more(item: Any) -> BeforeValidator:
    return BeforeValidator(lambda given: given if isinstance(given, list) else [given], list[item] | item)


def _check_column_type(value: str) -> str:
    if not re.fullmatch(r"plain|date|decimal\(-?\d{1,3}\)|(time|timestamp)-(millis|micros|nanos)", value):
        raise ValueError(
            f"{value!r} is not a type; use decimal(SCALE), date, time-UNIT, timestamp-UNIT or plain, "
            "where UNIT is millis, micros or nanos"
        )
    return value


class RegistrySettings(Section):
    url: HttpUrl | None = key(None, "A schema registry with Confluent's API. It needs the `registry` extra.")
    username: str | None = key(None, "For basic authentication.")
    password: str | None = secret("For basic authentication.")
    token_file: FilePath | None = key(None, "A file with a bearer token. It is read again when it changes.")
    headers: dict[HeaderName, HeaderValue] = key({}, "Extra headers for every call.")
    tls: TlsSettings = TlsSettings()
    message_indexes: Literal["java", "python"] | None = key(
        None, "Whose way to number a Protobuf message that is nested beside a `map`. Unset means whichever fits."
    )


class SourceSettings(Section):
    topic: Name = key(..., "A topic of events that belongs to someone else. It is only ever read.")
    format: ValueFormat = key("json", "The format of its values.")
    key_format: KeyFormat = key(
        "text", "The format of its keys, for expressions that read `key`. With an `envelope`, unset means `format`."
    )
    envelope: Literal["debezium"] | None = key(None, "Its values are change events, and `request` is the new row.")
    types: dict[str, Annotated[str, AfterValidator(_check_column_type)]] = key(
        {}, "For change events with no schema: the type of each decimal, date or time, such as `decimal(2)`."
    )
    unavailable_value: Annotated[str, Field(min_length=1)] = key(
        "__debezium_unavailable_value", "What the connector sends for a large column that did not change."
    )
    content_type: str | None = key(None, "With `raw`, the values' type. Unset means text if a value is UTF-8.")
    start: str = key("earliest", "Where a new group starts: `earliest`, `latest`, or a time such as 2026-01-31T09:00Z.")
    when: ExpressionText | None = key(None, "An event is a request only if this expression is true.")
    table: bool | None = key(
        None, "Whether it holds each key's changes. Unset means yes if its topic is compacted or it has an `envelope`."
    )
    deadline_from: Literal["arrival", "timestamp"] = key(
        "arrival", "Where `deadline` counts from. `arrival` is the broker's timestamp, or else when the event is read."
    )
    queue: Name = key(DEFAULT_QUEUE, "The queue whose priority and weight its events have.")

    @model_validator(mode="before")
    @classmethod
    def _for_an_envelope(cls, given: Any) -> Any:
        if not (isinstance(given, dict) and given.get("envelope")):
            return given
        return {"table": True, "key_format": "avro" if given.get("format") == "avro" else "json"} | given

    @model_validator(mode="after")
    def _fits_the_envelope(self) -> Self:
        if self.envelope and self.format not in ("json", "avro"):
            raise ValueError(f"change events are read in json or avro, not in {self.format}; change `format`")
        if self.types and not (self.envelope and self.format == "json"):
            raise ValueError("`types` is for change events in JSON with no schema; set `envelope`, or leave it out")
        return self

    @field_validator("start")
    @classmethod
    def _start(cls, value: str) -> str:
        if value.isalpha() and value not in ("earliest", "latest"):
            raise ValueError(f"{value!r} is not `earliest`, `latest`, or a time such as 2026-01-31T09:00Z")
        if not value.isalpha():
            parse_time(value)
        return value

    @property
    def start_ms(self) -> int | None:
        return None if self.start.isalpha() else parse_time(self.start)

    @property
    def needs_registry(self) -> bool:
        return self.format in WITH_SCHEMAS or self.key_format in WITH_SCHEMAS


class EmitSettings(Section):
    topic: Name = key(..., "A topic that gets a plain record for each outcome.")
    each: ExpressionText | None = key(None, "An expression for a list. Each `item`, at its `index`, gets a record.")
    when: ExpressionText | None = key(None, "The record is written only if this expression is true.")
    status: Annotated[list[Status], Field(min_length=1), _one_or_more(Status)] = key(
        ["ok"], "The outcomes that it is written for: `ok`, `error` or `dropped`."
    )
    value: ExpressionText | None = key(
        None, "An expression for its value. Unset means `output`, or with `each`, `item`."
    )
    headers: dict[HeaderName, ExpressionText] = key({}, "An expression for each header. A null is left out.")
    format: ValueFormat = key("json", "The format of its value.")
    # pydantic's models have a method of this name.
    schema_file: FilePath | None = Field(
        None, alias="schema", description="A schema to register for it. Unset means the subject's latest."
    )
    subject: str | None = key(None, "The value's subject in the registry. Unset means `TOPIC-value`.")
    message: str | None = key(None, "For `protobuf`, the message's name. Unset means the schema's first.")
    tombstones: bool | None = key(
        None, "Whether deletes are passed on. Unset means yes for `ok`, on a table or if it keeps the source's key."
    )
    key_format: KeyFormat | None = key(None, "Unset means text, or with no `key`, the request's key as it came.")
    key_schema: FilePath | None = key(None, "Like `schema`, for the subject `TOPIC-key`.")
    key: ExpressionText | None = key(None, "An expression for its key. Unset means the request's key.")

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if ours := [name for name in self.headers if name.lower().startswith("inferbus-")]:
            raise ValueError(f"headers that start with `inferbus-` are inferbus's own; rename `{ours[0]}`")
        if self.status != ["ok"] and not (self.value or self.each):
            raise ValueError("a failure has no `output`; give a `value`, such as '{id: id, error: error}'")
        if self.format == "raw" and (self.schema_file or self.subject):
            raise ValueError("`raw` has no schema; set `format` to avro, protobuf or json")
        if self.format == "json" and self.schema_file and self.schema_file.suffix in (".avsc", ".proto"):
            raise ValueError(f"{self.schema_file.name} is no JSON Schema; set `format` to avro or protobuf")
        if self.key_schema and self.key_format in (None, "text", "raw"):
            raise ValueError("`key_schema` needs a `key_format` of avro, protobuf or json")
        if self.message and self.format != "protobuf":
            raise ValueError("`message` is for the format `protobuf`")
        return self

    def deletes(self, *, on_table: bool) -> bool:
        """Says whether it writes tombstones."""
        if self.tombstones is not None:
            return self.tombstones
        return "ok" in self.status and (on_table or self._keeps_key)

    @property
    def keeps_key_bytes(self) -> bool:
        return self._keeps_key and self.key_format in (None, "raw", "text")

    @property
    def _keeps_key(self) -> bool:
        return not self.each and (self.key or "key").strip() == "key"

    @property
    def has_value_schema(self) -> bool:
        return bool(self.format in WITH_SCHEMAS or self.schema_file or self.subject)

    @property
    def has_key_schema(self) -> bool:
        return bool(self.key_format in WITH_SCHEMAS or self.key_schema)


Emits = Annotated[list[EmitSettings], _one_or_more(EmitSettings)]
