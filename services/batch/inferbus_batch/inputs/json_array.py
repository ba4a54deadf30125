"""Cuts a JSON array of any size into its items."""

import re

from inferbus_batch.inputs.file import InputFile, Lines
from inferbus_batch.inputs.item import Problem

_TOKEN = re.compile(r'\\[^\n]|["\[\]{},\n]')


def array_items(file: InputFile) -> Lines:
    """Cuts at the array's own commas and leaves each piece to the parser, so one bad item spoils no other."""
    depth, quoted, line, first_line = 0, False, 1, 1
    pieces: list[str] = []
    size = 0

    def item() -> tuple[int, str | Problem]:
        text = "".join(pieces)
        blank_lines = text.count("\n", 0, len(text) - len(text.lstrip()))
        return first_line + blank_lines, file.checked(text, size)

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
                    yield item()
                    pieces, size, start, first_line = [], 0, match.end(), line
                    depth = int(token != "]")
                elif token in "[{":
                    depth += 1
                elif token in "]}":
                    depth = max(1, depth - 1)
            size += len(chunk) - start
            if size <= file.max_record_bytes:
                pieces.append(chunk[start:])
    yield item()
    if depth:
        yield line, Problem("the file ends before its array does, so it may have been cut short")
