"""TLS that follows its files, so that a renewed certificate is used without a restart."""

import logging
import ssl
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, Self

from inferbus.errors import ConfigError

log = logging.getLogger(__name__)


class RenewingContext(ssl.SSLContext):
    """Hands each new connection to a context that was made from the files as they are now."""

    def __new__(cls, *_: object) -> Self:
        return super().__new__(cls, ssl.PROTOCOL_TLS_CLIENT)

    def __init__(self, make: Callable[[], ssl.SSLContext], files: Iterable[Path | None]) -> None:
        """`make` raises ConfigError if the files cannot be used."""
        self._make = make
        self._files = [file for file in files if file]
        self._stamps, self._current = self._read_stamps(), make()

    def current(self) -> ssl.SSLContext:
        try:
            if (stamps := self._read_stamps()) != self._stamps:
                self._stamps = stamps
                self._current = self._make()
        except ConfigError as error:  # a certificate and its key may be replaced one after the other
            log.warning("keeping the last certificates: %s", error)
        return self._current

    def wrap_bio(self, *arguments: Any, **options: Any) -> ssl.SSLObject:
        return self.current().wrap_bio(*arguments, **options)

    def wrap_socket(self, *arguments: Any, **options: Any) -> ssl.SSLSocket:
        return self.current().wrap_socket(*arguments, **options)

    def _read_stamps(self) -> list[object]:
        return [file.exists() and (file.resolve(), file.stat().st_mtime_ns) for file in self._files]
