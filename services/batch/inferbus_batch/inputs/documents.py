"""JSON Lines, a JSON array and plain text. A JSON record is sent as it was written."""

import re
from collections.abc import Iterator

from inferbus.errors import InferbusError
from inferbus.payload import jsontext, media
from inferbus_batch.inputs import shapes
from inferbus_batch.inputs.file import InputFile, Lines
from inferbus_batch.inputs.item import Item, Problem, ReadOptions

_TOKEN = re.compile(r'\\[^\n]|["\[\]{},\n]')


def read_json(records: Lines, options: ReadOptions) -> Iterator[Item]:
    for line, text in records:
        if isinstance(text, Problem):
            yield Item(line, text)
        elif text := text.strip():
            body = text.encode()
            try:
                jsontext.decode(body, jsontext.ANY)
                kept = _kept(body, options.keep) if options.keep else None
                yield Item(line, shapes.value_request(body, options) if options.shape else body, kept)
            except jsontext.NotJson as error:
                yield Item(line, Problem(f"it is not valid JSON: {error}"))
            except (ValueError, InferbusError) as error:
                yield Item(line, Problem(str(error)))


def read_text(file: InputFile, options: ReadOptions) -> Iterator[Item]:
    for line, text in file.lines():
        if isinstance(text, Problem):
            yield Item(line, text)
        elif text.strip():
            kept = dict.fromkeys(options.keep, text) or None
            if shapes.shape_for(options):
                yield Item(line, shapes.value_request(jsontext.encode(text), options), kept)
            else:
                yield Item(line, text.encode(), kept, media.TEXT)


def array_items(file: InputFile) -> Lines:
    """Cuts at the array's own commas and leaves each piece to the parser, so one bad item spoils no other."""
    depth, quoted, line, first_line = 0, False, 1, 1
    pieces: list[str] = []
    size = position = 0

    def item() -> tuple[int, str | Problem]:
        text = "".join(pieces)
        blank_lines = text.count("\n", 0, len(text) - len(text.lstrip()))
        return first_line + blank_lines, file.too_long() if size > file.max_record_bytes else file.checked(text)

    with file.text() as text:
        while chunk := text.read(2**16):
            while chunk.endswith("\\") and (more := text.read(1)) and len(chunk) < 2**17:
                chunk += more
            start = 0
            for match in _TOKEN.finditer(chunk):
                token = match[0]
                if token == "\n":
                    line, quoted = line + 1, False  # a string cannot span lines
                elif token == '"':
                    quoted = not quoted
                elif quoted:
                    continue
                elif depth <= 1 and (token in ",]" or (token == "[" and not depth)):
                    pieces.append(chunk[start : match.start()])
                    size += match.start() - start
                    file.share_read = (position + match.end()) / file.length
                    yield item()
                    pieces, size, start, first_line = [], 0, match.end(), line
                    depth = int(token != "]")
                elif token in "[{":
                    depth += 1
                elif token in "]}":
                    depth = max(1, depth - 1)
            position += len(chunk)
            size += len(chunk) - start
            if size <= file.max_record_bytes:
                pieces.append(chunk[start:])
    file.share_read = 1.0
    yield item()
    if depth:
        yield line, Problem("the file ends before its array does, so it may have been cut short")


def _kept(body: bytes, names: tuple[str, ...]) -> dict[str, object]:
    fields = jsontext.decode(body, jsontext.OBJECT) if body.startswith(b"{") else {}
    return {name: jsontext.loads(jsontext.strict_line(jsontext.encode(fields.get(name)))) for name in names}
