"""Arrow's columns as JSON rows and back, with no Python object for a cell. Importing it needs pyarrow."""

import io
import re
from collections.abc import Sequence
from itertools import chain
from typing import Any

import orjson
import pyarrow
import pyarrow.compute
import pyarrow.json
from pyarrow import types

from inferbus.payload import jsontext

_LONG_INTEGER = re.compile(rb"[:,\[\s-]\d{16}")


def framed_rows(frame: Sequence[bytes], columns: Sequence[Any]) -> list[bytes] | None:
    """Returns each row with its cells between the pieces of the frame, or None unless all are plain numbers."""
    cells = []
    for column in columns:
        if column.null_count or not (types.is_integer(column.type) or types.is_floating(column.type)):
            return None
        if not (text := jsontext.dump_numbers(column.to_numpy())):
            return None
        cells.append(pyarrow.compute.split_pattern(pyarrow.array([text[1:-1]]), b",").flatten())
    parts = chain([frame[0]], *zip(cells, frame[1:], strict=True))
    return list(pyarrow.compute.binary_join_element_wise(*parts, b"").to_pylist())


def object_rows(names: Sequence[str], columns: Sequence[Any]) -> list[bytes] | None:
    """Returns each row as a JSON object, or None unless all cells are plain numbers."""
    keys = [b"%b%b:" % (b"," if place else b"{", orjson.dumps(name)) for place, name in enumerate(names)]
    return framed_rows([*keys, b"}"], columns)


def table_of(objects: Sequence[bytes]) -> Any:
    """Returns JSON objects as a table, with a column for each field that any of them has."""
    text = b"\n".join(objects)
    try:
        table = pyarrow.json.read_json(io.BytesIO(text), pyarrow.json.ReadOptions(False, len(text) + 1))
        # Arrow's reader takes some text for times, and rounds integers that are too long.
        if (
            len(table) == len(objects)
            and "timestamp[" not in str(table.schema.types)
            and not _LONG_INTEGER.search(text)
        ):
            return table
    except pyarrow.ArrowException:
        pass
    return pyarrow.Table.from_struct_array(pyarrow.array(map(jsontext.loads, objects)))
