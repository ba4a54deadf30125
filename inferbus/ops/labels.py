"""Reads labels, which are the right answers to requests, from a topic's records or from a file."""

import csv
import re
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

from inferbus.errors import InferbusError
from inferbus.kafka.records import Record
from inferbus.payload import exact, jsontext, media, textfile
from inferbus.payload.framing import PREFIX_BYTES

MAX_ARRAY_BYTES = 256 * 2**20  # an array is read whole

# Numbers as spreadsheets write them. A file with semicolons has the comma as its decimal mark.
_WITH_COMMA = re.compile(r"-?(\d+|\d{1,3}([.\s]\d{3})+),\d+")
_GROUPED = re.compile(r"-?[1-9]\d{0,2}(,\d{3})+(\.\d+)?")


def label_in(record: Record) -> Any:
    """Returns the record's JSON, or else its text. A tombstone gives None."""
    if record.value is None:
        return None
    is_framed = record.value[:1] == b"\0"
    try:
        jsontext.check_depth(text := record.value[PREFIX_BYTES:] if is_framed else record.value)
        return exact.loads(text)
    except jsontext.NotJson:
        if is_framed:
            raise InferbusError(f"{record.topic} holds Avro or Protobuf; give the labels in JSON or a file") from None
        return record.value.decode() if media.is_utf8(record.value) else {}


def labels_in(path: Path) -> Iterator[Any]:
    """Yields the rows of a CSV file, or the values of JSON Lines or of a JSON array."""
    try:
        with path.open("rb") as raw:
            encoding = textfile.codec_for(textfile.encoding_of(raw.read(4), None))
        with path.open(encoding=encoding, newline="") as file:
            first = next((line for line in file if line.strip()), "")
            if textfile.is_binary(first):
                raise InferbusError(f"{path} is not text; give the labels as CSV or JSON Lines")
            if first.lstrip().startswith("["):
                if path.stat().st_size > MAX_ARRAY_BYTES:
                    raise InferbusError(f"{path} is an array of over 256 MiB; give the labels as JSON Lines")
                yield from exact.loads((first + file.read()).encode())
            elif first.lstrip().startswith("{"):
                yield from (exact.loads(line.encode()) for line in chain([first], file) if line.strip())
            else:
                yield from _rows(first, file)
    except OSError as error:
        raise InferbusError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeError:
        raise InferbusError(f"{path} is neither UTF-8 nor UTF-16; save it as UTF-8") from None
    except (jsontext.NotJson, csv.Error) as error:
        raise InferbusError(f"{path} is not CSV with a header, JSON Lines or a JSON array: {error}") from None


def _rows(header: str, lines: Iterator[str]) -> Iterator[dict[str, str | None]]:
    if stated := re.fullmatch(r"sep=(.)\s*", header):  # as Excel may write it
        delimiter, header = stated[1], next(lines, "")
    else:
        delimiter = max(",;\t|", key=header.count)
    rows = csv.reader(chain([header], lines), delimiter=delimiter, skipinitialspace=True, strict=True)
    names = [name.strip() for name in next(rows, [])]
    for row in rows:
        cells = [cell.strip() for cell in row]
        if any(cells[len(names) :]):
            raise csv.Error(f"row {rows.line_num} has more cells than the header")
        cells = [_as_plain_number(cell, delimiter) for cell in cells]
        if any(cells):
            yield {name: cell or None for name, cell in zip(names, cells, strict=False)}


def _as_plain_number(cell: str, delimiter: str) -> str:
    """Returns any other cell unchanged. Beside tabs, `1,250` could mean either, so it stays text and is reported."""
    if delimiter == ";" and _WITH_COMMA.fullmatch(cell):
        return re.sub(r"[.\s]", "", cell).replace(",", ".")
    return cell.replace(",", "") if _GROUPED.fullmatch(cell) and (delimiter == "," or "." in cell) else cell
