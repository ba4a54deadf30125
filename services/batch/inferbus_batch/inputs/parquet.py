"""Parquet, a few rows at a time. A record's line is its row number."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from typing import Any

from inferbus.errors import InferbusError, missing_extra
from inferbus_batch.inputs import shapes
from inferbus_batch.inputs.fields import check_same, pick_columns
from inferbus_batch.inputs.file import InputFile
from inferbus_batch.inputs.item import Item, Problem, ReadOptions
from inferbus_batch.inputs.reader import Reader

try:
    import pyarrow
    import pyarrow.parquet

    from inferbus.payload.columns import framed_rows
    from inferbus_batch.inputs import arrow
except ImportError:
    raise missing_extra("Parquet", "parquet") from None

BATCH_ROWS, BATCH_BYTES = 4096, 2**20
_INDEXES = "__index_level_", "__null_dask_index__"


class Parquet(Reader):
    title = "Parquet"

    def __init__(self, options: ReadOptions) -> None:
        super().__init__(options)
        self._features: list[str] = []
        self._names: list[str] = []
        self._types: dict[str, Any] = {}  # of the columns that are read, each wide enough for every file
        self._differing: set[str] = set()  # those whose type is not the same in every file
        if options.text or options.numbers:
            raise InferbusError("Parquet's columns have types of their own; leave out --text and --numbers")

    def survey(self, file: InputFile) -> None:
        with _opened(file) as table:
            schema = table.schema_arrow
            self.count += sum(group.num_rows for group in _row_groups(table))
            types = {name: pyarrow.scalar(value).type for name, value in file.folder_values}
            types = dict(zip(schema.names, schema.types, strict=True)) | {
                k: v for k, v in types.items() if k not in schema.names
            }
            names = [*schema.names, *(name for name in types if name not in schema.names)]
            if indexes := [name for name in names if name.startswith(_INDEXES)]:
                self.note("index", f"`{indexes[0]}` is a data frame's index, and is passed over")
                names = [name for name in names if name not in indexes or name in self.options.keep]
            if self.files:
                check_same(names, file.name, self._names, self.files[0].name)
            else:
                self._names, self._features = names, pick_columns(names, self.options, file.name)
            for name in (*self._features, *self.options.keep):
                self._types[name] = self._widened(name, types[name], file)
        self.files.append(file)

    def settle(self) -> None:
        fields = [arrow.field_of(name, self._types[name], has_nulls=False) for name in self._features]
        # V2 has no null, so an integer column that holds one is sent as floats in every row.
        is_v2 = shapes.shape_for(self.options) == "v2" and not self.options.body
        doubtful = [field.name for field in fields if is_v2 and field.kind in ("integer", "text") and not field.is_list]
        read = [*doubtful, *self._differing]  # a value that does not fit its wider type stops the job here
        batches = chain.from_iterable(self.batches(file, read) for file in self.files if read)
        with_nulls = {name for columns in batches for name in doubtful if columns[name].null_count}
        self.fields = [field._replace(has_nulls=field.name in with_nulls) for field in fields]
        for field in self.fields:
            if field.has_nulls:
                sent = "empty text" if field.kind == "text" else "NaN, and the column as floats"
                self.note(field.name, f"V2 has no null, so those in `{field.name}` are sent as {sent}")
        self._shaper = shapes.row_shaper(self.fields, self.options)
        self._frame = shapes.frame_of(self.fields, self.options)

    def items_of(self, file: InputFile) -> Iterator[Item]:
        return chain.from_iterable(self._blocks(file))

    def batches(self, file: InputFile, names: Sequence[str]) -> Iterator[dict[str, Any]]:
        """Yields those columns, as arrays that have the same type in every file."""
        with _opened(file) as table:
            own = [name for name in dict.fromkeys(names) if name in table.schema_arrow.names]
            in_folders = {name: value for name, value in file.folder_values if name in names and name not in own}
            groups = [group for group in _row_groups(table) if group.num_rows]
            widest = max((group.total_byte_size // group.num_rows for group in groups), default=0)
            size = max(1, min(BATCH_ROWS, BATCH_BYTES // (widest + 1)))
            for batch in table.iter_batches(size, columns=own, use_threads=False):
                columns = {name: batch.column(name) for name in own}
                columns |= {name: pyarrow.repeat(value, batch.num_rows) for name, value in in_folders.items()}
                yield {name: _as(array, self._types[name], name, file) for name, array in columns.items()}

    def kept_type(self, name: str) -> Any:
        return self._types[name]

    def _blocks(self, file: InputFile) -> Iterator[Iterator[Item]]:
        line = 1
        for columns in self.batches(file, [*self._features, *self.options.keep]):
            try:
                bodies = self._bodies([columns[name] for name in self._features])
                kept = {name: arrow.kept_values(columns[name]) for name in self.options.keep}
            except (pyarrow.ArrowException, ValueError) as error:
                raise InferbusError(f"cannot read {file.name} after row {line - 1:,}: {error}") from None
            yield shapes.table_items(range(line, line + len(bodies)), bodies, kept, file.label)
            line += len(bodies)

    def _bodies(self, columns: list[Any]) -> Sequence[bytes | Problem]:
        if self._frame and (bodies := framed_rows(self._frame, columns)):
            return bodies
        return list(map(self._shaper, zip(*map(arrow.sent_values, columns), strict=True)))

    def _widened(self, name: str, kind: Any, file: InputFile) -> Any:
        if (before := self._types.get(name, kind)) == kind:
            return kind
        self._differing.add(name)
        try:
            plain = [each.value_type if pyarrow.types.is_dictionary(each) else each for each in (before, kind)]
            schemas = [pyarrow.schema({name: each}) for each in plain]
            return pyarrow.unify_schemas(schemas, promote_options="permissive").types[0]
        except pyarrow.ArrowException:
            raise InferbusError(
                f"the files' columns disagree: `{name}` is {kind} in {file.name}, and {before} in the files before it; "
                "score them apart, or leave it out with --columns"
            ) from None


@contextmanager
def _opened(file: InputFile) -> Iterator[Any]:
    """Opens a file.

    Spark's INT96 times are read as microseconds, as Spark does, since nanoseconds overflow after the year 2262.
    """
    options = {"buffer_size": 2**18, "pre_buffer": False, "coerce_int96_timestamp_unit": "us"}
    with file.raw() as stream, pyarrow.parquet.ParquetFile(stream, **options) as table:
        yield table


def _row_groups(table: Any) -> Iterator[Any]:
    """Some writers leave the file's own count of rows at zero."""
    return map(table.metadata.row_group, range(table.num_row_groups))


def _as(array: Any, kind: Any, name: str, file: InputFile) -> Any:
    try:
        return array if array.type == kind else array.cast(kind)
    except pyarrow.ArrowException as error:
        cause = f"`{name}` in {file.name} does not fit the other files' {kind} ({error})"
        raise InferbusError(f"the files' columns disagree: {cause}; score them apart") from None
