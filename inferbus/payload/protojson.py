"""Makes a protobuf message of its JSON. An error names the field and the type, where protobuf's quotes the value."""

from typing import Any

from google.protobuf import json_format
from google.protobuf.descriptor_pb2 import FieldDescriptorProto
from google.protobuf.message_factory import GetMessageClass

from inferbus.payload.exact import kind_of, name_in_message


def parse(value: Any, message_class: Any) -> Any:
    """Returns the message. Raises ValueError if the value does not fit."""
    if (message := _parsed(value, message_class.DESCRIPTOR)) is None:
        raise ValueError(_misfit(value, message_class.DESCRIPTOR, ()))
    return message


def _parsed(value: Any, descriptor: Any) -> Any:
    try:
        return json_format.ParseDict(value, GetMessageClass(descriptor)(), descriptor_pool=descriptor.file.pool)
    except Exception:  # protobuf raises many kinds
        return None


def _misfit(value: Any, descriptor: Any, path: tuple[str, ...]) -> str:
    """Finds the field at fault by parsing each one alone."""
    if type(value) is not dict or descriptor.full_name.startswith("google.protobuf."):
        return f"{_place(path)} is {kind_of(value)} that does not fit {descriptor.name}"
    fields = {name: field for field in descriptor.fields for name in (field.name, field.json_name)}
    for name, given in value.items():
        if name not in fields:
            return f"{_place((*path, name_in_message(name)))} is not in the schema"
        if _parsed({name: given}, descriptor) is None:
            return _misfit_of_field(given, fields[name], (*path, name))
    return f"{_place(path)} sets a field twice, or two fields of one `oneof`"


def _misfit_of_field(given: Any, field: Any, path: tuple[str, ...]) -> str:
    inner = field.message_type
    if inner and inner.GetOptions().map_entry:
        return f"{_place(path)} is {kind_of(given)} that does not fit its map's keys and values"
    if field.is_repeated:
        if type(given) is not list:
            return f"{_place(path)} is {kind_of(given)}, and must be a list"
        for index, item in enumerate(given):
            if _parsed({field.name: [item]}, field.containing_type) is None:
                given, path = item, (*path, str(index))
                break
    if inner:
        return _misfit(given, inner, path)
    scalar = FieldDescriptorProto.Type.Name(field.type).removeprefix("TYPE_").lower()
    return f"{_place(path)} is {kind_of(given)} that does not fit {field.enum_type.name if field.enum_type else scalar}"


def _place(path: tuple[str, ...]) -> str:
    return f"`{'.'.join(path)}`" if path else "it"
