"""Tells a file's format from its name and its first lines."""

import mimetypes
import re
from itertools import islice
from pathlib import PurePosixPath

from inferbus.errors import InferbusError
from inferbus.payload import jsontext, media, textfile
from inferbus_batch.inputs.file import InputFile
from inferbus_batch.inputs.item import ReadOptions
from inferbus_batch.inputs.layout import looks_like_table

_BY_SUFFIX = {".csv": "csv", ".tsv": "tsv", ".tab": "tsv", ".parquet": "parquet"}
# Python's own table, and not the machine's, so that a job reads the same everywhere.
_TYPES = mimetypes.MimeTypes().types_map[True] | {
    ".flac": "audio/flac",
    ".m4a": "audio/mp4",
    ".ogg": "audio/ogg",
    ".wav": "audio/wav",
    ".webp": "image/webp",
}


def content_type_of(name: str) -> str:
    return _TYPES.get(PurePosixPath(name.lower()).suffix, media.BINARY)


def format_of(file: InputFile, options: ReadOptions) -> str:
    suffix = PurePosixPath(file.name.lower().removesuffix(".gz").removesuffix(".zst")).suffix
    if suffix == ".parquet" or (opening := file.opening()).startswith("PAR1"):
        return "parquet"
    if opening.startswith("PK\x03\x04"):
        raise InferbusError(f"{file.name} is a zip archive or a spreadsheet; unpack it, or save it as CSV")
    is_media = re.match("image|audio|video|application/pdf", content_type_of(file.name))
    if is_media or textfile.is_binary(opening):
        raise InferbusError(f"{file.name} is not text; to send each file as one request, give --format files")
    if form := _BY_SUFFIX.get(suffix) or _kind_of_json(opening.lstrip(), suffix, file):
        return form
    if options.columns or options.delimiter or options.header is not None:
        return "csv"
    is_table = looks_like_table(file, options)
    if is_table is None or (is_table and suffix):
        raise InferbusError(f"{file.name} may be a table or lines of text; give --format csv or --format text")
    return "csv" if is_table else "text"


def _kind_of_json(opening: str, suffix: str, file: InputFile) -> str | None:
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
    if suffix == ".json" and (first.strip() == "{" or _is_one_object(opening, file)):
        raise InferbusError(
            f"{file.name} holds one JSON object; give an array of requests, or one on each line, as pandas writes with "
            "orient='records'. If the object is itself one request, give --format "
            + ("files" if first.strip() == "{" else "jsonl")
        )
    return "jsonl" if suffix == ".json" or opening.startswith("{") or (opening.startswith("[") and any(whole)) else None


def _is_one_object(opening: str, file: InputFile) -> bool:
    """Returns False for a part that ends its line, since that is how Spark writes JSON Lines with one row."""
    if not opening.startswith("{") or (file.is_part and "\n" in opening):
        return False
    filled = (text for _, text in file.lines() if not isinstance(text, str) or text.strip())
    return len(list(islice(filled, 2))) == 1


def _is_json(line: str) -> bool:
    try:
        jsontext.decode(line.encode(errors="replace"), jsontext.ANY)
    except jsontext.NotJson:
        return False
    return True
