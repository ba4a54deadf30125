"""Debezium's change events: the row after a change, with each column as the value that the database holds. No I/O."""

import base64
import binascii
import hashlib
import logging
import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from typing import Any, NamedTuple
from uuid import UUID

from inferbus.config.events import SourceSettings
from inferbus.errors import InvalidRequest
from inferbus.payload import connect, exact
from inferbus.payload.exact import name_in_message
from inferbus.registry.connect_types import READERS, declared_reader, variable_decimal
from inferbus.step.hints import Path

log = logging.getLogger(__name__)

DELETE, TRUNCATE, MESSAGE = "d", "t", "m"
MAX_WARNINGS = 50

_WITH_A_ROW = "c", "u", "r"
_SHORT_BASE64 = re.compile(r"(?:[A-Za-z0-9+/]{4}){0,3}(?:[A-Za-z0-9+/][AQgw]==|[A-Za-z0-9+/]{2}[AEIMQUYcgkosw048]=)")
_NO_CHANGE_EVENT = (
    "the event is not a change event of Debezium's, with `op` and `after`; if its connector flattens rows with "
    "ExtractNewRecordState, leave out source.envelope and set source.table"
)
TRUNCATED = (
    "the table was truncated, and Debezium does not say which rows it held, so their answers are still in the emitted "
    "topics; delete those keys there, and use DELETE in place of TRUNCATE"
)
_ASK_FOR_SCHEMAS = "or set value.converter.schemas.enable=true on the connector"


class Change(NamedTuple):
    op: str
    row: Any  # after the change
    about: dict[str, Any]  # what expressions see as `change`
    is_typed: bool  # it came with a schema


class Envelope:
    def __init__(self, source: SourceSettings) -> None:
        self._topic = source.topic
        self._has_registry_schemas = source.format != "json"
        self._declared = {column: declared_reader(declared) for column, declared in source.types.items()}
        self._placeholder = _Placeholder(source.unavailable_value)
        self._doubted: set[str] = set()

    def open(self, event: Any) -> Change:
        """Raises InvalidRequest for anything but a change event."""
        schema, event = _unwrapped(event)
        if type(event) is not dict or (op := event.get("op")) not in (*_WITH_A_ROW, DELETE, TRUNCATE, MESSAGE):
            raise InvalidRequest(_NO_CHANGE_EVENT)
        if op in _WITH_A_ROW and event.get("after") is None:
            raise InvalidRequest(_NO_CHANGE_EVENT)
        rows, is_typed = {side: event.get(side) for side in ("before", "after")}, bool(schema)
        if op in _WITH_A_ROW and not self._has_registry_schemas:  # a delete must go through, whatever its row holds
            rows = (
                connect.values_of(schema, rows, READERS)
                if schema
                else {side: self._untyped(row) for side, row in rows.items()}
            )
        about = {"op": op, "before": rows["before"], "source": event.get("source")}
        return Change(op, rows["after"], about, is_typed or self._has_registry_schemas)

    def key(self, key: Any) -> Any:
        """Returns a key that came in JSON, as an object of the primary key's columns."""
        schema, key = _unwrapped(key)
        return connect.values_of(schema, key, READERS) if schema else self._untyped(key)

    def check(self, change: Change, read: Collection[Path]) -> None:
        """Raises InvalidRequest if a column that lies on those paths within the row does not hold its true value."""
        if type(row := change.row) is not dict:
            return
        for column in _columns_among(row, read):
            value = row[column]
            if self._placeholder.matches(value):
                raise InvalidRequest(
                    f"the column `{name_in_message(column)}` did not change, so Debezium sent a placeholder for it; "
                    f"run `ALTER TABLE {_table_of(change)} REPLICA IDENTITY FULL`, and then update the row again"
                )
            if not (change.is_typed or column in self._declared):
                self._check_untyped(name_in_message(column), value)

    def _check_untyped(self, column: str, value: Any) -> None:
        """Looks for columns that need a type.

        With no schema, only padded base64 gives a decimal away. Nothing tells a date from a number.
        """
        while type(value) is list and value:
            value = value[0]
        if type(value) is str and _SHORT_BASE64.fullmatch(value):
            raise InvalidRequest(
                f"the column `{column}` looks like a decimal in base64, and the event has no schema with its scale; "
                f"set source.types.{column} to decimal(SCALE), or to plain if it is no decimal, {_ASK_FOR_SCHEMAS}"
            )
        if (
            type(value) is int
            and column not in self._doubted
            and len(self._doubted) < MAX_WARNINGS
            and _may_be_a_time(value)
        ):
            self._doubted.add(column)
            log.warning(
                "the events of %s have no schema, so if the column `%s` is a date or a time, it is read as a count; "
                "name its type in source.types, or `plain` if it is a number, %s",
                self._topic, column, _ASK_FOR_SCHEMAS,
            )  # fmt: skip

    def _untyped(self, row: Any) -> Any:
        if type(row) is not dict:
            return row
        read = dict(row)
        for column, value in row.items():
            if column not in self._declared:
                with suppress(ValueError):  # then it is a column of JSON that only looks like one
                    read[column] = variable_decimal(value)
            elif not self._placeholder.matches(value):
                try:
                    read[column] = self._declared[column](value)
                except ValueError:
                    raise InvalidRequest(f"`{column}` is not a decimal in base64; correct source.types") from None
        return read


class _Placeholder:
    """What Debezium sends for a large column that did not change, in the form that it has for each type."""

    def __init__(self, text: str) -> None:
        raw = text.encode()
        if text.startswith("hex:"):
            with suppress(binascii.Error):
                raw = binascii.unhexlify(text.removeprefix("hex:"))
        as_bytes = base64.b64encode(raw).decode(), base64.urlsafe_b64encode(raw).decode(), raw.hex()
        as_uuid = str(UUID(bytes=hashlib.md5(raw, usedforsecurity=False).digest(), version=3))
        self._texts = {text, *as_bytes, exact.dumps({text: text}).decode()}
        self._others = [*([each] for each in (text, *as_bytes, as_uuid)), list(raw), {text: text}]

    def matches(self, value: Any) -> bool:
        return value in self._texts if type(value) is str else type(value) in (list, dict) and value in self._others


def _unwrapped(value: Any) -> tuple[Any, Any]:
    """Returns the schema that Kafka Connect's JSON may carry, and the value without it."""
    if type(value) is dict and value.keys() == {"schema", "payload"}:
        return value["schema"], value["payload"]
    return None, value


def _columns_among(row: dict[str, Any], read: Collection[Path]) -> Iterable[str]:
    return row if () in read else [path[0] for path in read if path[0] in row]


def _may_be_a_time(count: int) -> bool:
    """Says whether it is over a year from 1970 in days, which a small count of anything else is not."""
    return abs(count) > 365


def _table_of(change: Change) -> str:
    source = change.about["source"]
    names = [source.get("schema"), source.get("table")] if type(source) is dict else []
    return ".".join(name_in_message(name) for name in names if name) or "TABLE"
