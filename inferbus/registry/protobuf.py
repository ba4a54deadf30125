"""Protobuf. Expressions see its usual JSON, but with the fields' own names, and 64-bit integers as numbers."""

import base64
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from google.protobuf import json_format
from google.protobuf.descriptor import Descriptor
from google.protobuf.descriptor import FieldDescriptor as Field
from google.protobuf.message import DecodeError, EncodeError
from google.protobuf.message_factory import GetMessageClass
from google.protobuf.unknown_fields import UnknownFieldSet

from inferbus.config.values import nearest
from inferbus.payload import exact, jsontext, protojson
from inferbus.payload.framing import read_indexes, write_indexes
from inferbus.registry.descriptors import compile_schema
from inferbus.registry.schemas import Definition

Indexes = tuple[int, ...]  # a message's place in its file
Convert = Callable[[Any], Any]

_BASE64 = re.compile(r"(?:[A-Za-z0-9+/]{4})*+(?:[A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?")


class Protobuf:
    def __init__(self, definition: Definition, message: str | None = None) -> None:
        file, written = compile_schema(definition)
        self._pool = file.pool
        prefix = f"{file.package}." if file.package else ""
        # A map's entry type has a place among the nested messages. Confluent's Java serializer does not count it.
        ways = [definition.message_indexes] if definition.message_indexes else ["java", "python"]
        numberings = [dict(_messages(written.message_type, prefix, (), counts_maps=way == "python")) for way in ways]
        places = numberings[0]
        classes = {name: GetMessageClass(self._pool.FindMessageTypeByName(name)) for name in places}
        self._candidates: dict[Indexes, list[Any]] = {}
        for name, at in dict.fromkeys(each for numbering in numberings for each in numbering.items()):
            self._candidates.setdefault(at, []).append(classes[name])
        self._readers: dict[str, Convert] = {}
        chosen = next((name for name in places if not message or name in (message, prefix + message)), None)
        if not chosen:
            raise ValueError(f"it has no message `{message}`; {nearest(message, places)}" if message else "it is empty")
        self._written, self._indexes = classes[chosen], write_indexes(places[chosen])

    def read(self, payload: bytes) -> Any:
        indexes, start = read_indexes(payload, 0)
        if indexes not in self._candidates or start > len(payload):
            raise ValueError("it names a message that the schema lacks")
        try:
            message = _parsed(self._candidates[indexes], payload[start:])
            return self._reader(message.DESCRIPTOR)(message)
        except DecodeError as error:
            raise ValueError(str(error)) from None

    def write(self, value: Any) -> bytes:
        if type(value) is not dict and not self._written.DESCRIPTOR.full_name.startswith("google.protobuf."):
            raise ValueError(f"it is {exact.kind_of(value)}, and must be an object")
        _refuse_bending(value, self._written.DESCRIPTOR)
        message = protojson.parse(jsontext.loads(jsontext.strict_line(exact.dumps(value))), self._written)
        try:
            return self._indexes + bytes(message.SerializeToString())
        except EncodeError as error:
            raise ValueError(" ".join(str(error).split())) from None

    def _reader(self, descriptor: Any) -> Convert:
        if descriptor.full_name not in self._readers:
            self._readers[descriptor.full_name] = self._message_reader(descriptor)
        return self._readers[descriptor.full_name]

    def _message_reader(self, descriptor: Descriptor) -> Convert:
        if descriptor.file.name == "google/protobuf/wrappers.proto":
            convert = self._value_reader(descriptor.fields_by_name["value"])
            return lambda message: convert(message.value)
        if descriptor.full_name.startswith("google.protobuf."):
            return self._well_known
        fields = [(field.name, field.has_presence, self._field_reader(field)) for field in descriptor.fields]
        return lambda message: {
            name: convert(getattr(message, name))
            for name, may_be_unset, convert in fields
            if not may_be_unset or message.HasField(name)
        }

    def _well_known(self, message: Any) -> Any:
        try:
            return json_format.MessageToDict(message, preserving_proto_field_name=True, descriptor_pool=self._pool)
        except TypeError as error:  # an Any of a type that the schema does not import
            raise ValueError(str(error)) from None
        except (ValueError, json_format.Error):  # whose words quote the value
            raise ValueError(f"it holds a {message.DESCRIPTOR.full_name} that is out of range") from None

    def _field_reader(self, field: Any) -> Convert:
        if field.message_type and field.message_type.GetOptions().map_entry:
            item = self._value_reader(field.message_type.fields_by_name["value"])
            return lambda items: {_as_key(key): item(items[key]) for key in sorted(items)}
        convert = self._value_reader(field)
        return (lambda items: list(map(convert, items))) if field.is_repeated else convert

    def _value_reader(self, field: Any) -> Convert:
        if field.message_type:
            return lambda message: self._reader(field.message_type)(message)  # late, since it may be its own
        if field.enum_type:
            names = {number: each.name for number, each in field.enum_type.values_by_number.items()}
            return lambda number: names.get(number, number)
        if field.type == Field.TYPE_BYTES:
            return lambda raw: base64.b64encode(raw).decode()
        if field.type == Field.TYPE_STRING:
            return lambda text: text if type(text) is str else text.decode()  # proto2 lets any bytes through
        return exact.finite_or_named if field.type in (Field.TYPE_FLOAT, Field.TYPE_DOUBLE) else lambda value: value


def _parsed(candidates: list[Any], payload: bytes) -> Any:
    """Of two messages that have the same indexes, it returns the one that has all the payload's fields."""
    if len(candidates) == 1:
        return candidates[0].FromString(payload)
    fitting = []
    for candidate in candidates:
        with suppress(DecodeError):
            if not len(UnknownFieldSet(message := candidate.FromString(payload))):
                fitting.append(message)
    if len(fitting) != 1:
        java, python = (each.DESCRIPTOR.name for each in candidates)
        raise ValueError(f"it is {java} from Java, but {python} from Python; set schema_registry.message_indexes")
    return fitting[0]


def _refuse_bending(value: Any, descriptor: Any) -> None:
    """Raises for what protobuf's parser would take in silence as some other value. It finds the other misfits."""
    if descriptor.file.name == "google/protobuf/wrappers.proto":
        value = {"value": value}
    elif type(value) is not dict or descriptor.full_name.startswith("google.protobuf."):
        return
    for name, given in value.items():
        field = descriptor.fields_by_name.get(name) or descriptor.fields_by_camelcase_name.get(name)
        if given is None and field and not (field.has_presence or field.is_repeated):
            raise ValueError(
                f"`{name}` is null, which readers would see as its zero; give a value, or make it `optional`"
            )
        items = given if type(given) is list else [given]
        if field and field.message_type and field.message_type.GetOptions().map_entry and type(given) is dict:
            field, items = field.message_type.fields_by_name["value"], list(given.values())
        for item in items if field else ():
            if field.message_type:
                _refuse_bending(item, field.message_type)
            elif wanted := _wanted_in_place_of(item, field):
                raise ValueError(f"`{name}` is {exact.kind_of(item)}, and must be {wanted}")


def _wanted_in_place_of(item: Any, field: Any) -> str | None:
    if field.type == Field.TYPE_BYTES:
        return "bytes in base64" if type(item) is str and not _BASE64.fullmatch(item) else None
    if field.enum_type:
        return "the name of a value" if isinstance(item, bool | float) else None
    if field.type in (Field.TYPE_FLOAT, Field.TYPE_DOUBLE):
        return "a number" if type(item) is bool else None
    return "a whole number, with no point" if isinstance(item, float) and abs(item) >= 2**53 else None


def _as_key(key: str | int) -> str:
    return key if isinstance(key, str) else str(key).lower()


def _messages(messages: Any, prefix: str, within: Indexes, *, counts_maps: bool) -> Iterator[tuple[str, Indexes]]:
    for index, message in enumerate(each for each in messages if counts_maps or not each.options.map_entry):
        if not message.options.map_entry:
            name, at = prefix + message.name, (*within, index)
            yield name, at
            yield from _messages(message.nested_type, f"{name}.", at, counts_maps=counts_maps)
