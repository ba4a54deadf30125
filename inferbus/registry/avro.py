"""Avro. fastavro does the bytes, and this makes of its values what expressions see, and the reverse.

fastavro does not say which branch of a union it read. So it is given each branch inside a record of its own, whose name
it does say. That changes no byte.
"""

import io
import json
from collections.abc import Mapping
from itertools import count
from math import inf, isfinite, log10
from types import NoneType
from typing import Any

import fastavro
from fastavro import _read_py

from inferbus.payload.exact import name_in_message
from inferbus.registry.avro_scalars import Convert, Misfit, Type, are_plain_floats, scalar
from inferbus.registry.connect_types import READERS
from inferbus.registry.schemas import Definition

BRANCH = "__type"  # names a union's branch, where its value alone would not

_SHOWN_BARE = "string", "int", "long", "float", "double", "map", "array", "boolean", "null"
_PRIMITIVES = {*_SHOWN_BARE, "bytes"} - {"map", "array"}


class Avro:
    def __init__(self, definition: Definition, message: str | None = None) -> None:
        named: dict[str, Any] = {}
        types = _Types(named, READERS if definition.reads_connect_types else {})
        try:
            self._type = types.of(_parse(definition, named))
            self._schema = fastavro.parse_schema(self._type.plain)
        except Exception as error:  # fastavro raises many kinds
            raise ValueError(f"it is not valid Avro ({type(error).__name__}: {error})") from None
        # The compiled reader would overflow its stack on a record that is nested without end.
        self._reader: Any = _read_py.schemaless_reader if types.is_recursive else fastavro.schemaless_reader
        self._is_bare = self._type.plain == "bytes"  # which Confluent's serializers write with no length

    def read(self, payload: bytes) -> Any:
        value: Any = payload
        if not self._is_bare:
            stream = io.BytesIO(payload)
            try:
                value = self._reader(stream, self._schema, None, return_record_name=True)
            except (EOFError, IndexError, OverflowError, MemoryError, StopIteration, TypeError):
                raise ValueError("it ends too soon, or is garbled") from None
            if stream.tell() < len(payload):
                raise ValueError(f"{len(payload) - stream.tell():,} bytes are left over")
        return self._type.read(value) if self._type.read else value

    def write(self, value: Any) -> bytes:
        plain, stream = self._type.write(value), io.BytesIO()
        if self._is_bare:
            return bytes(plain)
        fastavro.schemaless_writer(stream, self._schema, plain)
        return stream.getvalue()


def _parse(definition: Definition, named: dict[str, Any]) -> Any:
    for name, reference in definition.references.items():
        if name not in named:
            _parse(reference, named)
    schema = json.loads(definition.text, object_hook=_without_invalid_decimal)
    return fastavro.parse_schema(schema, named, _write_hint=False, _ignore_default_error=True)


def _without_invalid_decimal(schema: dict[str, Any]) -> dict[str, Any]:
    """Avro says to read an invalid decimal as its underlying type, and fastavro would refuse the schema."""
    if schema.get("logicalType") == "decimal":
        most = (8 * schema["size"] - 1) * log10(2) if schema.get("type") == "fixed" else inf
        precision, scale = schema.get("precision"), schema.get("scale", 0)
        digits = most if precision is None else precision
        if not (
            type(scale) is int and type(precision) in (int, NoneType) and 0 < digits <= most and 0 <= scale <= digits
        ):
            del schema["logicalType"]
    return schema


class _Types:
    def __init__(self, named: dict[str, Any], connect_readers: Mapping[str, Convert]) -> None:
        self._named = named
        self._connect_readers = connect_readers
        self._made: dict[str, Type] = {}
        self._open: set[str] = set()
        self._empty: set[str] = {"null"}  # those whose values take no bytes
        self._numbers = count()
        self.is_recursive = False

    def of(self, schema: Any) -> Type:
        if isinstance(schema, list):
            return self._union([self.of(branch) for branch in schema])
        if isinstance(schema, str):
            schema = {"type": schema} if schema in _PRIMITIVES else self._named[schema]
        if (name := schema.get("name")) in self._made:
            self.is_recursive |= name in self._open
            return self._made[name]._replace(plain=name)
        if schema["type"] in ("record", "error"):
            return self._record(schema)
        if schema["type"] in ("array", "map"):
            return self._array(schema) if schema["type"] == "array" else self._map(schema)
        made = scalar(schema)
        if not made.read and (read := self._connect_readers.get(str(schema.get("connect.name")))):
            made = made._replace(read=read)
        if isinstance(made.plain, dict):
            self._made[name] = made
        return made

    def _record(self, schema: Any) -> Type:
        name, plain_fields = schema["name"], list[Any]()
        readers, writers, defaults = list[tuple[str, Convert]](), dict[str, Convert](), dict[str, Any]()
        as_a_whole = self._connect_readers.get(name)

        def read(value: dict[str, Any]) -> Any:
            for field, convert in readers:
                value[field] = convert(value[field])
            return as_a_whole(value) if as_a_whole else value

        def write(value: Any) -> Any:
            if type(value) is not dict:
                raise Misfit.of(value, "an object")
            if not value.keys() <= writers.keys() and (unknown := value.keys() - writers.keys() - {BRANCH}):
                raise Misfit("is not in the schema", (name_in_message(min(unknown)),))
            given, written = defaults | value if defaults else value, {}
            try:
                for field, convert in writers.items():
                    written[field] = convert(given.get(field))
            except Misfit as misfit:
                raise misfit.within(field) from None
            return written

        plain = {"type": "record", "name": name, "fields": plain_fields}
        made = self._made[name] = Type(name.rpartition(".")[2], dict, plain, read, write)
        self._open.add(name)
        for field in schema["fields"]:
            own = self.of(field["type"])
            plain_fields.append({"name": field["name"], "type": own.plain})
            readers += [(field["name"], own.read)] if own.read else []
            writers[field["name"]] = own.write
            if field.get("default") is not None:
                defaults[field["name"]] = self._default(field["type"], field["default"])
        self._open.remove(name)
        if all(self._is_empty(field["type"]) for field in plain_fields):
            self._empty.add(name)
        return made

    def _default(self, schema: Any, value: Any) -> Any:
        """Returns a field's default as expressions would see it.

        A schema writes bytes as Latin-1, where expressions have base64.
        """
        if isinstance(schema, list):
            return self._default(next(branch for branch in schema if branch != "null"), value)
        schema = self._named.get(schema, {"type": schema}) if isinstance(schema, str) else schema
        match schema["type"], value:
            case "bytes" | "fixed", str() if read := scalar(schema).read:
                return read(value.encode("latin-1"))
            case "array", list():
                return [self._default(schema["items"], item) for item in value]
            case "map", dict():
                return {key: self._default(schema["values"], item) for key, item in value.items()}
            case "record", dict():
                fields = {field["name"]: field["type"] for field in schema["fields"]}
                return {key: self._default(fields[key], item) for key, item in value.items()}
        return value

    def _array(self, schema: Any) -> Type:
        items = self.of(schema["items"])
        if self._is_empty(items.plain):  # a few bytes could claim billions of them
            raise ValueError("an array's items take no bytes")

        def write(value: Any) -> Any:
            if type(value) is not list:
                raise Misfit.of(value, "a list")
            if of_floats and are_plain_floats(value):
                return value
            return [_within(index, items.write, item) for index, item in enumerate(value)]

        def read_each(value: list[Any]) -> Any:
            return value if not items.read or (of_floats and isfinite(sum(value))) else list(map(items.read, value))

        of_floats, read = items.plain in ("float", "double"), read_each if items.read else None
        return Type("array", list, {"type": "array", "items": items.plain}, read, write)

    def _map(self, schema: Any) -> Type:
        values = self.of(schema["values"])

        def write(value: Any) -> Any:
            if type(value) is not dict:
                raise Misfit.of(value, "an object")
            return {key: _within(key, values.write, item) for key, item in value.items()}

        read = (lambda value: {key: convert(item) for key, item in value.items()}) if (convert := values.read) else None
        return Type("map", dict, {"type": "map", "values": values.plain}, read, write)

    def _union(self, branches: list[Type]) -> Type:
        if len(branches) == 2 and "null" in (plain := [branch.plain for branch in branches]):
            return _optional(branches[1 - plain.index("null")], plain)
        names = [branch.name for branch in branches]  # two namespaces may hold the same one
        branches = [each._replace(name=_full_name(each)) if names.count(each.name) > 1 else each for each in branches]
        wrapped = {f"inferbus.branch{next(self._numbers)}": branch for branch in branches}
        readers = {name: _labelling(branch, branches) for name, branch in wrapped.items()}

        def write(value: Any) -> Any:
            label = value.get(BRANCH) if type(value) is dict else None
            misfits = []
            for name, branch in sorted(wrapped.items(), key=lambda item: _preference(item[1], value)):
                if label is None or label == branch.name:
                    try:
                        is_boxed = label is not None and branch.looks_like is not dict
                        return name, {"value": branch.write(value.get("value") if is_boxed else value)}
                    except Misfit as misfit:
                        misfits.append(misfit)
            raise misfits[0] if len(misfits) == 1 else Misfit.of(value, " or ".join(each.name for each in branches))

        plain = [
            {"type": "record", "name": name, "fields": [{"name": "value", "type": branch.plain}]}
            for name, branch in wrapped.items()
        ]
        return Type("union", object, plain, lambda pair: readers[pair[0]](pair[1]["value"]), write)

    def _is_empty(self, plain: Any) -> bool:
        if isinstance(plain, dict):
            return plain.get("size") == 0 or plain.get("name") in self._empty
        return isinstance(plain, str) and plain in self._empty


def _optional(branch: Type, plain: list[Any]) -> Type:
    """Returns the usual union, which needs no record around its branches. fastavro still names a named type."""
    convert, write = branch.read, branch.write

    def read(value: Any) -> Any:
        value = value[1] if type(value) is tuple else value
        return convert(value) if convert and value is not None else value

    is_plain = not convert and isinstance(branch.plain, str) and branch.plain in _PRIMITIVES
    return Type(
        "union", object, plain, None if is_plain else read, lambda value: None if value is None else write(value)
    )


def _full_name(branch: Type) -> str:
    return str(branch.plain.get("name", branch.name) if isinstance(branch.plain, dict) else branch.plain)


def _labelling(branch: Type, branches: list[Type]) -> Convert:
    read = branch.read or (lambda value: value)
    if branch.name in _SHOWN_BARE or sum(other.looks_like is branch.looks_like for other in branches) == 1:
        return read
    if branch.looks_like is dict:
        return lambda value: {BRANCH: branch.name, **read(value)}
    return lambda value: {BRANCH: branch.name, "value": read(value)}


def _preference(branch: Type, value: Any) -> tuple[bool, ...]:
    """Sorts first the branch that a value with no label would have been read from."""
    is_same_number = (branch.name in ("int", "long")) == (type(value) is int)
    is_same_kind = isinstance(value, int | float if branch.looks_like is float else branch.looks_like)
    return not is_same_kind, branch.name not in _SHOWN_BARE, not is_same_number, branch.name == "float"


def _within(key: str | int, write: Convert, value: Any) -> Any:
    try:
        return write(value)
    except Misfit as misfit:
        raise misfit.within(name_in_message(key)) from None
