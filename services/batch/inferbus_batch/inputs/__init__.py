"""Reads a file as people save it, into requests."""

import re
from collections.abc import Iterator
from pathlib import PurePosixPath

from inferbus.errors import InferbusError
from inferbus.payload import jsontext
from inferbus_batch.inputs import documents
from inferbus_batch.inputs.file import InputFile
from inferbus_batch.inputs.item import Item, ReadOptions
from inferbus_batch.inputs.tables import read_table

_BY_SUFFIX = {".csv": "csv", ".tsv": "tsv", ".tab": "tsv", ".parquet": "parquet"}


def read_items(file: InputFile, options: ReadOptions) -> Iterator[Item]:
    """What is wrong with the whole file is raised now. What is wrong with one record is in its item."""
    form = options.format or _detect(file)
    if form == "parquet":
        from inferbus_batch.inputs.parquet import read_parquet  # pyarrow is an extra

        return read_parquet(file, options)
    if form in ("csv", "tsv"):
        return read_table(file, options, tabs=form == "tsv")
    if options.columns:
        raise InferbusError(f"--columns is for tables, and {file.name} is read as {form}; give --format if it is one")
    if form == "text":
        return documents.read_text(file, options)
    return documents.read_json(documents.array_items(file) if form == "json" else file.lines(), options)


def _detect(file: InputFile) -> str:
    suffix = PurePosixPath(file.name.lower().removesuffix(".gz").removesuffix(".zst")).suffix
    if file.starts_with(b"PAR1"):
        return "parquet"
    if suffix in _BY_SUFFIX:
        return _BY_SUFFIX[suffix]
    if file.starts_with(b"PK\x03\x04"):
        raise InferbusError(f"{file.name} is a zip archive or a spreadsheet; unpack it, or save it as CSV")
    opening = file.opening().lstrip()
    first, *others = [line for line in opening.split("\n", 50) if line.strip()] or [""]
    whole = [_is_json(line) for line in (first, *others[:1])]
    # "[INFO] …" is text, and arrays that are whole on each of several lines are JSON Lines.
    opens_array = re.match(r'\[\s*[\[{"]', opening) or (suffix == ".json" and opening.startswith("["))
    if opens_array and first.rstrip().endswith(("[", ",")):
        return "json"
    if suffix in (".jsonl", ".ndjson"):
        return "jsonl"
    if opens_array and (not others or not any(whole)):
        return "json"
    if suffix == ".json" and first.strip() == "{":
        raise InferbusError(f"{file.name} holds one JSON object; give an array of requests, or one on each line")
    return (
        "jsonl" if suffix == ".json" or opening.startswith("{") or (opening.startswith("[") and any(whole)) else "text"
    )


def _is_json(line: str) -> bool:
    try:
        jsontext.decode(line.encode(errors="replace"), jsontext.ANY)
    except jsontext.NotJson:
        return False
    return True
