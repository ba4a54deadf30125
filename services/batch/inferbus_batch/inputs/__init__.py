"""Reads files as people save them, into requests."""

from collections.abc import Callable, Iterable

from inferbus.errors import InferbusError
from inferbus_batch.inputs.detect import format_of
from inferbus_batch.inputs.documents import JsonArray, JsonLines, TextLines
from inferbus_batch.inputs.file import InputFile
from inferbus_batch.inputs.item import ReadOptions
from inferbus_batch.inputs.openai import OpenAiLines
from inferbus_batch.inputs.reader import Reader
from inferbus_batch.inputs.sources import Sources
from inferbus_batch.inputs.tables import Csv, Tsv
from inferbus_batch.inputs.whole_files import WholeFiles

_READERS: dict[str, type[Reader]] = {
    "csv": Csv,
    "tsv": Tsv,
    "json": JsonArray,
    "jsonl": JsonLines,
    "text": TextLines,
    "files": WholeFiles,
    "openai-batch": OpenAiLines,
}


def read_input(
    sources: Sources, options: ReadOptions, track: Callable[[list[InputFile]], Iterable[InputFile]] = iter
) -> Reader:
    """Looks at all of the input, and raises what is wrong with it as a whole."""
    # Spark writes a file with no bytes for a part with no rows.
    files = [file for file in sources.files if file.size or options.format == "files"] or sources.files[:1]
    form = options.format or format_of(files[0], options)
    if (options.columns or options.text or options.numbers) and form not in ("csv", "tsv", "parquet"):
        raise InferbusError(
            f"--columns, --text and --numbers are for tables, and {files[0].name} is read as {form}; "
            "give --format if it is one"
        )
    reader = _reader_of(form)(options)
    for file in track(files):
        if not options.format and file is not files[0] and (other := format_of(file, options)) != form:
            raise InferbusError(
                f"{files[0].name} is {form}, and {file.name} is {other}; pick files with a glob, or give --format"
            )
        reader.survey(file)
    if reader.files:
        reader.settle()
    if sources.passed_over:
        reader.facts.append(f"hidden files and markers such as _SUCCESS passed over: {sources.passed_over:,}")
    if sources.dead:
        reader.facts.append(f"files that were replaced or never committed passed over: {sources.dead:,}")
    return reader


def _reader_of(form: str) -> type[Reader]:
    if form == "parquet":
        from inferbus_batch.inputs.parquet import Parquet  # pyarrow is an extra

        return Parquet
    return _READERS[form]
