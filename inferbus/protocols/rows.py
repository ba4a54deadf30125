"""Merging and splitting of JSON arrays whose items are rows, without parsing the rows."""

import re
from collections.abc import Iterable, Sequence

from msgspec import Raw

from inferbus import jsontext, media
from inferbus.protocols.base import Query, Reply, Unsplittable, parse_reply, share_out

_STRING = re.compile(jsontext.STRING + rb"(\s*:)?")


def skeleton(text: bytes) -> bytes:
    """JSON with every string emptied but the keys, so that its punctuation can be counted."""
    return _STRING.sub(lambda match: match[0] if match[1] else b'""', text) if b'"' in text else text


def row_type(array: bytes, rows: int) -> bytes:
    """Equal for arrays that a server would read as tensors of one type and width.

    Servers infer one type for a whole batch, so a float or a string in one request would change
    how its neighbours' integers are read.
    """
    array = skeleton(array)
    width, depth = array.count(b",") // rows, (array.count(b"[") - 1) // rows
    floats, booleans, nulls = (any(letter in array for letter in letters) for letters in (b".eE", b"tf", b"n"))
    strings = b"".join(sorted({match[0] for match in _STRING.finditer(array)}))
    return b"%d %d %d%d%d %b" % (width, depth, floats, booleans, nulls, strings)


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
    # Every share has the same frame, so that is encoded once. A NUL cannot occur in JSON text.
    frame = jsontext.encode({**fields, field: Raw(b"[\0]")}).replace(b"%", b"%%").replace(b"\0", b"%b")
    texts = list(map(bytes, rows))
    if jsontext.is_masked(bytes(fields[field])):
        texts = list(map(jsontext.unmask, texts))
    if not len(texts) == len(queries) == sum([query.rows for query in queries]):
        texts = [b",".join(share) for share in share_out(texts, queries)]
    return [Reply(frame % text, reply.content_type) for text in texts]
