"""Merging and splitting of JSON arrays whose items are rows, without parsing the rows."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence

from msgspec import Raw

from inferbus.payload import jsontext, media
from inferbus.protocols.base import Query, Reply, Unsplittable, is_shared, not_shared, parse_reply, share_out

_STRING = re.compile(jsontext.STRING + rb"(\s*:)?")
_DIGIT = re.compile(rb"[0-9]")
_LONG_INTEGER = re.compile(rb"(?<![\d.-])-?\d{16,}(?![\d.eE])")
_NULL = Raw(b"null")
_AS_ZEROS = bytes(48 if byte in b"0123456789" else byte if byte in b"." else 32 for byte in range(256))
_LONG_RUN = b" " + b"0" * 16  # the digits before a point, of a number that a double may round


def skeleton(text: bytes) -> bytes:
    """Returns JSON with every string emptied but the keys, so that its punctuation can be counted."""
    return _STRING.sub(lambda match: match[0] if match[1] else b'""', text) if b'"' in text else text


def has_long_number(text: bytes) -> bool:
    """Says, far sooner than a pattern would, whether the JSON may hold an integer of 16 digits or more."""
    return text.translate(_AS_ZEROS).find(_LONG_RUN) >= 0


def may_be_rounded(array: bytes) -> bool:
    """Says whether the array must go alone, since merging could round its integers, or those of its neighbours.

    One past 64 signed bits turns a whole array into floats or objects. One past 53 bits is safe only among integers,
    since a neighbour may have a float or a null in its column.
    """
    if not has_long_number(array):
        return False
    array = skeleton(jsontext.unmask(array))
    longest = [int(digits[:30]) for digits in _LONG_INTEGER.findall(array)]
    if not all(-(2**63) <= each < 2**63 for each in longest):
        return True
    if b"{" in array:
        return any(map(_mixes_long_integers, _values_by_field(array).values()))
    return _mixes_long_integers(array)


def _mixes_long_integers(values: bytes) -> bool:
    is_long = any(abs(int(digits)) > 2**53 for digits in _LONG_INTEGER.findall(values))
    return is_long and bool(values.translate(None, b'0123456789-[]{},:" \t\r\n'))


def row_type(array: bytes, rows: int) -> bytes:
    """Returns a signature that is equal for arrays which a server would read as tensors of one type and width.

    Servers infer one type for a whole batch, or for each field of its objects. So a float or a string in one request
    would change how its neighbours' integers are read.
    """
    array = skeleton(jsontext.unmask(array))
    width, depth = array.count(b",") // rows, (array.count(b"[") - 1) // rows
    return b"%d %d %b" % (width, depth, _types_by_field(array) if b"{" in array else _types_in(array))


def _types_by_field(array: bytes) -> bytes:
    return b"".join(sorted(field + _types_in(values) for field, values in _values_by_field(array).items()))


def _values_by_field(array: bytes) -> dict[bytes, bytes]:
    by_field: defaultdict[bytes, list[bytes]] = defaultdict(list)
    field, start = b"", 0
    for match in _STRING.finditer(array):
        if match[1]:
            by_field[field].append(array[start : match.start()])
            field, start = match[0], match.end()
    by_field[field].append(array[start:])
    return {field: b" ".join(values) for field, values in by_field.items()}


def _types_in(values: bytes) -> bytes:
    rest = values.replace(b"true", b"").replace(b"false", b"")
    floats = len(rest.translate(None, b".eENI")) < len(rest)  # the last two are of NaN and Infinity
    integers = not floats and _DIGIT.search(rest) is not None
    return b"%d%d%d%d%d" % (floats, integers, len(rest) < len(values), b"null" in rest, b'"' in rest)


def concatenate(arrays: Iterable[bytes]) -> Raw:
    """Returns one array with the items of all, none of which is empty."""
    return Raw(b"[%b]" % b",".join([array[1:-1] for array in arrays]))


def members(text: bytes | Raw, prefix: str = "", but: Collection[str] = ()) -> dict[str, bytes]:
    """Returns the JSON of an object's fields that are not null, with a prefix on each name. Other JSON has none."""
    try:
        fields = jsontext.decode(text, jsontext.OBJECT)
    except jsontext.NotJson:
        return {}
    return {prefix + name: bytes(value) for name, value in fields.items() if name not in but and value != _NULL}


def split_field(reply: Reply, field: str, queries: Sequence[Query], shared_fields: Collection[str] = ()) -> list[Reply]:
    """Shares out the rows in one field of a JSON object, and copies its other fields."""
    fields = parse_reply(reply, jsontext.OBJECT)
    if field not in fields:
        raise Unsplittable(f"it has no `{field}`")
    for name, value in fields.items():
        if name != field and b"[" in skeleton(bytes(value)) and not is_shared(name, shared_fields):
            raise not_shared(name, "holds a list, which may belong to the rows")
    rows = parse_reply(Reply(bytes(fields[field]), media.JSON), jsontext.ARRAY)
    # Every share has the same frame, so that is encoded once. A NUL cannot occur in JSON text.
    frame = jsontext.encode({**fields, field: Raw(b"[\0]")}).replace(b"%", b"%%").replace(b"\0", b"%b")
    texts = list(map(bytes, rows))
    if jsontext.is_masked(bytes(fields[field])):
        texts = list(map(jsontext.unmask, texts))
    if not len(texts) == len(queries) == sum([query.rows for query in queries]):
        texts = [b",".join(share) for share in share_out(texts, queries)]
    return [Reply(frame % text, reply.content_type) for text in texts]
