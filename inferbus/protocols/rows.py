"""Merging and splitting of JSON arrays whose items are rows, without parsing the rows."""

import re
from collections.abc import Hashable, Iterable, Sequence

from msgspec import Raw

from inferbus import jsontext, media
from inferbus.protocols.base import Query, Reply, Unsplittable, parse_reply, share_out

_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"(\s*:)?')


def skeleton(text: bytes) -> bytes:
    """JSON with every string emptied but the keys, so that its punctuation can be counted."""
    return _STRING.sub(lambda match: match[0] if match[1] else b'""', text) if b'"' in text else text


def row_type(array: bytes, rows: int) -> Hashable:
    """Equal for arrays that a server would read as tensors of one type and width.

    Servers infer one type for a whole batch, so a float or a string in one request would change
    how its neighbours' integers are read.
    """
    array = skeleton(array)
    return (
        array.count(b",") // rows,
        (array.count(b"[") - 1) // rows,
        b"." in array or b"e" in array or b"E" in array,
        b"t" in array or b"f" in array,
        b"n" in array,
        b'"' in array and frozenset(match[0] for match in _STRING.finditer(array)),
    )


def concatenate(arrays: Iterable[bytes]) -> Raw:
    """One array with the items of all, none of which is empty."""
    return Raw(b"[%b]" % b",".join([array[1:-1] for array in arrays]))


def split_field(reply: Reply, field: str, queries: Sequence[Query]) -> list[Reply]:
    """Shares out the rows in one field of a JSON object, and copies its other fields."""
    fields = parse_reply(reply, jsontext.OBJECT)
    if field not in fields:
        raise Unsplittable(f"it has no `{field}`")
    for name, value in fields.items():
        if name != field and b"[" in bytes(value):
            raise Unsplittable(f"its `{name}` holds a list, which may belong to the rows")
    rows = parse_reply(Reply(bytes(fields[field]), media.JSON), jsontext.ARRAY)
    content_type = reply.content_type
    return [Reply(jsontext.encode({**fields, field: part}), content_type) for part in share_out(rows, queries)]
