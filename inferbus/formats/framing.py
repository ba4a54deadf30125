"""Schema Registry's framing: a zero, a schema id in four bytes, and for protobuf, the message's place in its file."""

from inferbus.config.step import Framing
from inferbus.errors import InvalidRequest
from inferbus.payload import media

_PREFIX_BYTES = 5
_MAX_INDEXES = 32


def unframe(value: bytes, content_type: str, framing: Framing) -> tuple[bytes, str]:
    """Neither JSON nor protobuf can start with a zero, so a value with no prefix passes as it is."""
    if value[0] or not (media.kind_of(content_type) == "json" or media.is_protobuf(content_type)):
        return value, content_type
    start = _PREFIX_BYTES
    if framing == "registry-protobuf":
        count, start = _zigzag(value, start)
        for _ in range(min(count, _MAX_INDEXES)):
            _, start = _zigzag(value, start)
    if start >= len(value):
        raise InvalidRequest("the value ends within Schema Registry's prefix; check the producer, and `framing`")
    return value[start:], media.PROTOBUF if framing == "registry-protobuf" else content_type


def _zigzag(value: bytes, start: int) -> tuple[int, int]:
    """A varint that is not negative, and where it ends."""
    number = 0
    for size, byte in enumerate(value[start : start + 5]):
        number |= (byte & 0x7F) << 7 * size
        if byte < 0x80:
            return number >> 1, start + size + 1
    return 0, len(value)
