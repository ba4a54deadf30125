"""Reads server-sent events as their bytes come. No I/O."""

import codecs

CONTENT_TYPE = "text/event-stream"


class EventReader:
    def __init__(self) -> None:
        self._unended: list[bytes] = []  # the pieces of a line
        self._data: list[bytes] = []
        self._follows_cr = False

    def feed(self, piece: bytes) -> list[bytes]:
        """Returns the data of each event that the piece completes."""
        if self._follows_cr:
            piece = piece.removeprefix(b"\n")
        self._follows_cr, events = piece.endswith(b"\r"), []
        for part in piece.splitlines(keepends=True):
            self._unended.append(part)
            if not part.endswith((b"\n", b"\r")):
                break
            line, self._unended = b"".join(self._unended).rstrip(b"\r\n").removeprefix(codecs.BOM_UTF8), []
            if line.startswith(b"data:"):
                self._data.append(line[5:].removeprefix(b" "))
            elif not line and self._data:
                events.append(b"\n".join(self._data))
                self._data = []
        return events

    def close(self) -> list[bytes]:
        """Returns the last event, if the server left out the blank line after it."""
        return self.feed(b"\n\n\n")
