"""Jobs of the Batches API, sent through whichever gateway runs, and the check of their files."""

import threading
from collections import Counter
from contextlib import suppress

import openai

from tests.chaos.load import is_poison
from tests.support.jobs import ENDED, lines, rows_of, start_job
from tests.support.waiting import wait_for

NAME, LINES, AT_ONCE = "jobs", 200, 3


class JobLoad:
    """Keeps a few jobs running, so that every fault meets one."""

    def __init__(self, world):
        self._world, self._stop = world, threading.Event()
        self._thread = threading.Thread(target=self._keep_busy, daemon=True)
        self._running, self.acknowledged = set(), {}

    def __enter__(self):
        self._thread.start()
        wait_for(lambda: self._world.release or len(self.acknowledged) >= AT_ONCE, "the first jobs", 180)
        return self

    def __exit__(self, *_):
        self._stop.set()
        self._thread.join()

    def broken_promises(self):
        wait_for(lambda: self._ask(self._note_ended) and not self._running, "the jobs to end", 300)
        found = {job: wait_for(lambda job=job: self._ask(self._faults_of, job))[0] for job in self.acknowledged}
        kinds = {kind for faults in found.values() for kind in faults}
        return {kind: [each for faults in found.values() for each in faults.get(kind, ())] for kind in kinds}

    def _keep_busy(self):
        while not self._world.release and not self._stop.wait(0.5):
            if self._ask(self._note_ended) and len(self._running) < AT_ONCE:
                self._ask(self._start)

    def _ask(self, work, *arguments):
        """Returns what the work gives, in a list, or nothing if a fault got in its way."""
        with suppress(openai.APIConnectionError, openai.InternalServerError):
            if url := self._world.gateway_url():
                with openai.OpenAI(base_url=f"{url}/v1", api_key="unused", timeout=10, max_retries=0) as client:
                    return [work(client, *arguments)]
        return None

    def _start(self, client):
        rows = range(first := len(self.acknowledged) * LINES, first + LINES)
        job = start_job(client, lines(map(str, rows), NAME))
        self.acknowledged[job.id] = rows
        self._running.add(job.id)

    def _note_ended(self, client):
        self._running = {job for job in self._running if client.batches.retrieve(job).status not in ENDED}

    def _faults_of(self, client, job_id):
        job, rows = client.batches.retrieve(job_id), self.acknowledged[job_id]
        served, failed = rows_of(client, job.output_file_id), rows_of(client, job.error_file_id)
        times = Counter(int(row["custom_id"]) for row in served + failed)
        said = {int(row["custom_id"]): row["response"]["body"]["choices"][0]["message"]["content"] for row in served}
        counts = job.status, job.request_counts.completed, job.request_counts.failed
        faults = {
            "not in the files exactly once": [row for row in {*rows, *times} if times[row] != (row in rows)],
            "another line's answer": [
                row for row in said if is_poison(row) or said[row] not in (str(row + 1), "Well…")
            ],
            "a wrong status or count": [job_id] if counts != ("completed", len(served), len(failed)) else [],
        }
        return {kind: found for kind, found in faults.items() if found}
