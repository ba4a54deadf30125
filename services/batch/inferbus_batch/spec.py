"""A job as it was asked for."""

from dataclasses import dataclass
from pathlib import Path

from inferbus_batch.inputs.item import ReadOptions


@dataclass(frozen=True)
class JobSpec:
    """The fields are the command's flags."""

    name: str
    sources: tuple[str, ...]
    target: str
    reading: ReadOptions
    encoding: str | None
    max_record_bytes: int
    batch_id: str | None
    ledger: Path | None
    resume: bool
    retry_failed: bool
    overwrite: bool
    method: str | None
    window: int
    rate: float | None
    max_errors: int | None
    stall_timeout: float
    consumer_timeout: float
    queue: str | None = None
    emit: bool | None = None
