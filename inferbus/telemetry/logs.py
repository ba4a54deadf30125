"""Log lines as text or JSON, on standard error."""

import json
import logging
from contextvars import ContextVar
from datetime import UTC, datetime

from inferbus.config.settings import LogSettings
from inferbus.payload import redact
from inferbus.runtime.stderr import STDERR

QUIET_SECONDS = 30

SERVICE: ContextVar[str] = ContextVar("service")  # in a process that serves several


class _Formatter(logging.Formatter):
    def __init__(self, service: str, as_json: bool) -> None:
        super().__init__()
        self._service = service
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        level, message = record.levelname.lower(), redact.urls(record.getMessage())
        trace = redact.urls(self.formatException(record.exc_info) if record.exc_info else getattr(record, "trace", ""))
        service = SERVICE.get(self._service)
        if self._as_json:
            fields = {"time": time, "level": level, "service": service, "logger": record.name}
            return json.dumps(fields | {"message": message} | ({"traceback": trace} if trace else {}))
        return f"{time} {level:7} {service}: {' '.join(message.splitlines())}\n{trace}".rstrip()


class _KafkaNoise(logging.Filter):
    """aiokafka logs every routine retry as an error. Only a broker that cannot be reached is news."""

    _quiet_until = 0.0

    def filter(self, record: logging.LogRecord) -> bool:
        if record.exc_info and record.name.startswith(("aiokafka", "asyncio")):
            return not type(record.exc_info[1]).__module__.startswith("aiokafka")
        if not record.name.startswith("aiokafka"):
            return True
        if not str(record.msg).startswith("Unable connect to node") or record.created < self._quiet_until:
            return False
        self._quiet_until = record.created + QUIET_SECONDS
        return True


def set_up_logging(settings: LogSettings, service: str) -> None:
    handler = logging.StreamHandler(STDERR)
    handler.setFormatter(_Formatter(service, as_json=settings.format == "json"))
    if settings.level != "debug":
        handler.addFilter(_KafkaNoise())
    logging.basicConfig(handlers=[handler], level=settings.level.upper(), force=True)
    # At lower levels, libraries log whole records and URLs.
    for library in ("aiokafka", "asyncio", "faust", "grpc", "httpcore", "httpx", "mode"):
        logging.getLogger(library).setLevel(logging.WARNING)
