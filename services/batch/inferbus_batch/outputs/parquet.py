"""Writes columns as Parquet, in row groups of a useful size."""

from collections.abc import Iterable, Sequence
from typing import IO, Any

import pyarrow
import pyarrow.parquet

from inferbus_batch.outputs.table import NUMBERED, Heading

GROUP_BYTES = 8 * 2**20


def text_schema(heading: Heading) -> Any:
    return pyarrow.schema((name, "int64" if name in NUMBERED else "string") for name in heading.names)


def write_columns(file: IO[bytes], schema: Any, batches: Iterable[Sequence[Any]]) -> None:
    with pyarrow.parquet.ParquetWriter(file, schema) as writer:
        group, size = [], 0
        for columns in batches:
            group.append(pyarrow.table(list(columns), schema=schema))
            if (size := size + group[-1].nbytes) >= GROUP_BYTES:
                writer.write_table(pyarrow.concat_tables(group))
                group, size = [], 0
        if group:
            writer.write_table(pyarrow.concat_tables(group))
