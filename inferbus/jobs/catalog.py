"""The files and jobs that there are, once the records of the batches topics are folded together. No I/O."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass

import msgspec

from inferbus.kafka.records import Record, position_of
from inferbus_schemas.batches import Cancellation, File, Order, Progress, State

log = logging.getLogger(__name__)

LONGEST_KEPT = 30 * 86_400  # seconds, for a file and for a job that has ended
SILENCE = 60.0  # after which a job's worker is taken to be gone

_ENTRY = msgspec.json.Decoder(Order | State)


@dataclass
class JobState:
    order: Order
    partition: int
    progress: Progress
    cancellation: Cancellation | None

    @property
    def status(self) -> str:
        is_cancelling = self.cancellation or self.progress.stop == "cancelled"
        return "cancelling" if is_cancelling and not self.progress.has_ended else self.progress.status

    def is_unattended(self, now: float) -> bool:
        return not self.progress.has_ended and now > max(self.progress.at, self.order.created_at) + SILENCE

    def seconds_left(self, now: float) -> int | None:
        progress = self.progress
        if self.status != "in_progress" or progress.rate <= 0 or self.is_unattended(now):
            return None
        return round((progress.total - progress.completed - progress.failed) / progress.rate)


class Catalog:
    def __init__(self) -> None:
        self.files: dict[str, File] = {}
        self._orders: dict[str, tuple[Order, int]] = {}
        self._progress: dict[str, Progress] = {}
        self._cancellations: dict[str, Cancellation] = {}
        self._runs: dict[str, set[str]] = {}  # by job, the keys of its progress
        self._unfinished: set[str] = set()

    def apply(self, records: Iterable[Record]) -> None:
        """Takes in the records. A malformed one is logged and skipped."""
        for record in records:
            if record.value is None:
                self._forget((record.key or b"").decode(errors="replace"))
                continue
            try:
                self._add(_ENTRY.decode(record.value), record.partition)
            except (ValueError, RecursionError) as error:
                log.warning("skipping the malformed record %s: %.200s", position_of(record), error)

    def job(self, job_id: str) -> JobState | None:
        if job_id not in self._orders:
            return None
        progress = self._progress.get(job_id) or Progress(job_id)
        return JobState(*self._orders[job_id], progress, self._cancellations.get(job_id))

    def jobs(self, *, only_unfinished: bool = False) -> list[JobState]:
        """Returns the jobs, newest first."""
        jobs = filter(None, map(self.job, self._unfinished if only_unfinished else self._orders))
        return sorted(jobs, key=lambda job: (job.order.created_at, job.order.id), reverse=True)

    def is_visible(self, file: File, owner: str, now: float) -> bool:
        if file.owner != owner or file.expires_at <= now:
            return False
        progress = self._progress.get(file.job or "")
        return not file.job or bool(progress and file.id in (progress.output_file, progress.error_file))

    def files_in_use(self) -> set[str]:
        return {job.order.file for job in self.jobs(only_unfinished=True)}

    def state_keys_of(self, job_id: str) -> list[str]:
        return [*self._runs.get(job_id, ()), Cancellation(job_id, 0).key]

    def _add(self, entry: Order | State, partition: int) -> None:
        if isinstance(entry, File):
            self.files[entry.id] = entry
        elif isinstance(entry, Cancellation):
            self._cancellations[entry.job] = entry
        elif isinstance(entry, Order):
            self._orders[entry.id] = entry, partition
            if not (entry.id in self._progress and self._progress[entry.id].has_ended):
                self._unfinished.add(entry.id)
        else:
            self._runs.setdefault(entry.job, set()).add(entry.key)
            before = self._progress.get(entry.job)
            if not before or (not before.has_ended and (entry.has_ended or entry.rank >= before.rank)):
                self._progress[entry.job] = entry
            if entry.has_ended:
                self._unfinished.discard(entry.job)

    def _forget(self, key: str) -> None:
        kind, _, rest = key.partition("/")
        name = rest.partition("/")[0]
        if kind == "file":
            self.files.pop(name, None)
        elif kind == "order":
            self._orders.pop(name, None)
            self._unfinished.discard(name)
        elif kind == "cancellation":
            self._cancellations.pop(name, None)
        elif kind == "progress":
            self._progress.pop(name, None)
            self._runs.pop(name, None)
