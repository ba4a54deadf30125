"""Schema Registry's framing: a zero, a schema id in four bytes, and for protobuf, the message's place in its file."""

from inferbus.config.step import Framing
from inferbus.errors import InvalidRequest
from inferbus.payload import media

PREFIX_BYTES = 5
KEY_SCHEMA_ID, VALUE_SCHEMA_ID = "__key_schema_id", "__value_schema_id"  # headers that hold the prefix instead
_MAX_INDEXES = 32

FOR_AVRO = "for Avro, read the topic as a `source` with `format: avro`"


def unframe(value: bytes, content_type: str, framing: Framing) -> tuple[bytes, str]:
    """Takes a registry's prefix off a value, and returns it with its content type.

    Neither JSON nor protobuf can start with a zero, so a value with no prefix passes as it is.
    """
    if value[0] or not (media.kind_of(content_type) == "json" or media.is_protobuf(content_type)):
        return value, content_type
    start = PREFIX_BYTES
    if framing == "registry-protobuf":
        _, start = read_indexes(value, start)
    if start >= len(value):
        raise InvalidRequest("the value ends within Schema Registry's prefix; check the producer, and `framing`")
    if (
        framing == "registry-json"
        and media.kind_of(content_type) == "json"
        and media.sniff(value[start:]) != media.JSON
    ):
        raise InvalidRequest(f"what follows Schema Registry's prefix is not JSON; {FOR_AVRO}")
    return value[start:], media.PROTOBUF if framing == "registry-protobuf" else content_type


def read_indexes(value: bytes, start: int) -> tuple[tuple[int, ...], int]:
    """Returns a message's place in its file, and where that ends. The first message is written as no indexes."""
    (count, start), indexes = _zigzag(value, start), []
    for _ in range(min(count, _MAX_INDEXES)):
        index, start = _zigzag(value, start)
        indexes.append(index)
    return tuple(indexes) or (0,), start


def write_indexes(indexes: tuple[int, ...]) -> bytes:
    written = bytearray()
    for number in (0,) if indexes == (0,) else (len(indexes), *indexes):
        number <<= 1
        while number > 0x7F:
            written.append(number & 0x7F | 0x80)
            number >>= 7
        written.append(number)
    return bytes(written)


def _zigzag(value: bytes, start: int) -> tuple[int, int]:
    """Returns a varint that is not negative, and where it ends."""
    number = 0
    for size, byte in enumerate(value[start : start + 5]):
        number |= (byte & 0x7F) << 7 * size
        if byte < 0x80:
            return number >> 1, start + size + 1
    return 0, len(value) + 1
