"""Parquet, a few rows at a time. A record's line is its row number."""

from collections.abc import Iterator
from datetime import date, time
from decimal import Decimal
from typing import Any

from inferbus.errors import InferbusError, missing_extra
from inferbus.payload import jsontext
from inferbus_batch.inputs import shapes
from inferbus_batch.inputs.file import InputFile
from inferbus_batch.inputs.item import Item, Problem, ReadOptions

try:
    import pyarrow
    import pyarrow.parquet
except ImportError:
    raise missing_extra("Parquet", "parquet") from None


def read_parquet(file: InputFile, options: ReadOptions) -> Iterator[Item]:
    try:
        table = pyarrow.parquet.ParquetFile(file.path, buffer_size=2**20)
    except (pyarrow.ArrowException, OSError) as error:
        raise InferbusError(f"cannot read {file.name} as Parquet: {error}") from None
    schema = table.schema_arrow
    names = [name for name in schema.names if not name.startswith("__index_level_")]  # pandas' own
    features = shapes.pick_columns(names, options, file.name)
    types = [schema.field(name).type for name in features]
    numeric = all(
        pyarrow.types.is_integer(t) or pyarrow.types.is_floating(t) or pyarrow.types.is_decimal(t) for t in types
    )
    shaped = shapes.row_shaper(features, options, numeric=numeric, integers=all(map(pyarrow.types.is_integer, types)))

    def items() -> Iterator[Item]:
        batches = table.iter_batches(1024, columns=list({*features, *options.keep}))
        for line, row in enumerate((row for batch in batches for row in batch.to_pylist()), start=1):
            file.share_read = line / table.metadata.num_rows
            kept = jsontext.loads(jsontext.encode({name: row[name] for name in options.keep})) or None
            try:
                yield Item(line, shaped([_plain(row[name]) for name in features]), kept)
            except (TypeError, ValueError, InferbusError) as error:
                yield Item(line, Problem(str(error)), kept)

    return items()


def _plain(value: Any) -> Any:
    if isinstance(value, Decimal):
        return int(value) if value == int(value) else float(value)
    if isinstance(value, bytes):
        return {"b64": jsontext.loads(jsontext.encode(value))}
    return value.isoformat() if isinstance(value, date | time) else value
