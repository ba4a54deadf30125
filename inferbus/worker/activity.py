"""Counts what a service does, and writes that to its name's activity topic for `status` and the console."""

import asyncio
import logging
import secrets
from collections import defaultdict, deque
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from math import inf
from time import monotonic
from typing import cast

import msgspec

from inferbus.engine.ports import Failures, Observer, Writer
from inferbus.engine.request import Call, Failure, Request
from inferbus.kafka.errors import MAY_NOT_USE_TOPIC
from inferbus.kafka.records import Message
from inferbus.kafka.writer import explain_unwritten
from inferbus.payload.media import Body
from inferbus.runtime.clock import epoch_ms
from inferbus.runtime.waits import WakeUp, to_next_tick
from inferbus.step.formats.format import Inference
from inferbus.telemetry.figures import Figures, rounded
from inferbus_schemas.activity import MINUTE_MS, OK, Counts, Event, Series, Subject
from inferbus_schemas.result import MAIN, Timing, Usage

log = logging.getLogger(__name__)

NO_ACTIVITY = "the console will have no history of it, and `status` will count only what the result topic holds"
QUIET, INTERVAL, IDLE_INTERVAL = 0.03, 1.0, 10.0
PROMPT_WRITES = 5  # that may come closer together than the interval
LAG_INTERVAL = 5.0
LAST_WRITE_TIMEOUT = 2.0
MAX_EVENTS = 1000  # that wait for Kafka
VERSION_KEPT = 30.0  # during a rollout, two versions answer by turns


class Recorder(Observer):
    def __init__(self, stage: str, topic: str, *, has_queues: bool, is_last: bool) -> None:
        """`is_last` says that no request goes on to another stage."""
        self._stage, self._topic, self._replica = stage, topic, secrets.token_hex(4)
        self._has_one_end = is_last and not has_queues
        self.new: defaultdict[tuple[Subject, str, str], Figures] = defaultdict(Figures)  # since the last record
        self._minute: defaultdict[tuple[Subject, str, str], Figures] = defaultdict(Figures)
        self._minute_ms = self._deliveries = 0
        self._usage: Usage | None = None
        self._new_usage: Usage | None = None
        self._lag: int | None = None
        self._unwritten: deque[Counts | Event] = deque(maxlen=MAX_EVENTS)
        self.has_news = WakeUp()
        self._is_refused = False

    def delivered(self, requests: Sequence[Request], failures: Failures) -> None:
        if not requests:
            return
        now_ms, self._deliveries = epoch_ms(), self._deliveries + 1
        if self._has_one_end and not failures:
            figures = self.new["queue", requests[0].partition.queue.name, ""]
            figures.ends[OK] += len(requests)
            figures.ms.update([now_ms - request.arrival_ms for request in requests])
        else:
            for request in cast(Sequence[Inference], requests):
                if not request.next_stage:
                    count_end(self.new["queue", request.partition.queue.name, ""], request, now_ms - request.arrival_ms)
        self.has_news.set()

    def count_tokens(self, usage: Usage) -> None:
        self._new_usage = usage.plus(self._new_usage)

    def note(self, what: str, words: str, at_ms: int | None = None) -> None:
        self._unwritten.append(Event(what, words[:1000], at_ms or epoch_ms(), self._stage, self._replica))
        self.has_news.set()

    async def run(self, writer: Writer, measure_lag: Callable[[], Awaitable[int | None]]) -> None:
        """Writes as soon as there is a lull, about once a second if there is none, and once a minute when idle."""
        self.note("start", "a replica has started")
        measured_at, due = -inf, 0.0
        while not self._is_refused:
            await self.has_news.sleep(to_next_tick(IDLE_INTERVAL))
            due = max(due, monotonic() - PROMPT_WRITES * INTERVAL) + INTERVAL
            await asyncio.sleep(due - monotonic())
            await self._lull()
            has_changed = bool(self.new or self._new_usage)
            if monotonic() >= measured_at + LAG_INTERVAL:
                before, self._lag, measured_at = self._lag, await measure_lag(), monotonic()
                has_changed |= self._lag != before
            if has_changed or epoch_ms() >= self._minute_ms + MINUTE_MS:
                self._take_counts()
            await self._write(writer)
        await self.discard()

    async def _lull(self) -> None:
        for _ in range(round(INTERVAL / QUIET)):
            before = self._deliveries
            await asyncio.sleep(QUIET)
            if self._deliveries == before:
                return

    async def discard(self) -> None:
        """Runs in place of `run` if there is no topic to write to."""
        while True:
            await asyncio.sleep(IDLE_INTERVAL)
            self.new.clear()

    async def write_last(self, writer: Writer) -> None:
        self._lag = None  # its partitions are about to be another's
        self._take_counts()
        self.note("stop", "a replica has stopped")
        with suppress(TimeoutError):
            await asyncio.wait_for(self._write(writer), LAST_WRITE_TIMEOUT)

    def _take_counts(self) -> None:
        now_ms = epoch_ms()
        if (minute_ms := now_ms - now_ms % MINUTE_MS) != self._minute_ms:
            self._minute_ms, self._minute, self._usage = minute_ms, defaultdict(Figures), None
        for key, new in self.new.items():
            self._minute[key].add(Series(*key, new.ends, rounded(new.ms), rounded(new.wait_ms)))
        if self._new_usage:
            self._usage = self._new_usage.plus(self._usage)
        self.new.clear()
        self._new_usage = None
        series = [Series(*key, {**each.ends}, {**each.ms}, {**each.wait_ms}) for key, each in self._minute.items()]
        self._unwritten.append(Counts(self._replica, self._stage, minute_ms, now_ms, series, self._usage, self._lag))

    async def _write(self, writer: Writer) -> None:
        entries = {entry.key: entry for entry in self._unwritten}
        self._unwritten.clear()
        messages = [
            Message(self._topic, key.encode(), msgspec.json.encode(each), [], origin=each)
            for key, each in entries.items()
        ]
        if messages:
            unwritten = await writer.write(messages)
            if unwritten and isinstance(unwritten[0][1], MAY_NOT_USE_TOPIC) and not self._is_refused:
                log.warning("%s, or %s", explain_unwritten(*unwritten[0]), NO_ACTIVITY)
                self._is_refused = True
            self._unwritten.extendleft(message.origin for message, _ in reversed(unwritten))


def count_end(figures: Figures, request: Request, took_ms: int) -> None:
    if type(request.answer) is Failure:
        figures.ends[request.answer.code.value] += 1
    else:
        figures.ends[OK] += 1
        figures.ms[took_ms] += 1


class CallRecorder(Observer):
    """Of one model's calls: how long they wait and take, and which versions answer them."""

    def __init__(self, recorder: Recorder, branch: str, variant: str | None, *, is_shadow: bool) -> None:
        self._recorder, self._branch, self._variant = recorder, branch, variant
        self._key: tuple[Subject, str, str] = "calls", "", branch
        self._is_shadow = is_shadow
        self.counts_as_main = False  # beside shadows alone, nothing else counts `main`
        self._versions: dict[str, float] = {}  # with when each last answered

    def called(self, call: Call, seconds: float) -> None:
        first, size = call.batch[0], len(call.batch)
        if not self._is_shadow:
            figures, request = self._recorder.new[self._key], first.request
            figures.ms[first.end_ms - first.start_ms] += size
            figures.wait_ms[first.start_ms - (request.entered_ms or request.arrival_ms)] += size
        if self.counts_as_main:
            figures = self._recorder.new["variant", MAIN, self._branch]
            figures.ends["failed" if call.fault else OK] += 1 if call.fault else size
            figures.ms.update({} if call.fault else {first.end_ms - first.start_ms: size})
        if first.version and not call.fault:
            self._count_version(first.version, size, first.end_ms - first.start_ms)

    def _count_version(self, version: str, size: int, took_ms: int) -> None:
        figures, now = self._recorder.new["version", version, self._branch], monotonic()
        figures.ends[OK] += size
        figures.ms[took_ms] += size
        is_latest = max(self._versions, key=self._versions.__getitem__, default=None) == version
        if not is_latest and now > self._versions.get(version, -inf) + VERSION_KEPT:
            whose = "".join(f" of {name}" for name in (self._variant, self._branch) if name)
            self._recorder.note("version", f"version {version}{whose} has begun to answer")
        self._versions[version] = now


class EndRecorder(Observer):
    """Of how the branches, or the variants, of one place end."""

    def __init__(self, recorder: Recorder, of: Subject, branch: str = "") -> None:
        self._recorder, self._of, self._branch = recorder, of, branch

    def inner_ended(self, request: Request, name: str, timing: Timing, failure: Failure | None) -> None:
        if self._of == "variant" and timing.missing == "down":  # the request may yet come back to it, and be served
            return
        figures = self._recorder.new[self._of, name, self._branch]
        figures.ends[timing.missing or OK] += 1
        if not timing.missing:
            figures.ms[timing.end_ms - timing.start_ms] += 1


class ShadowRecorder(Observer):
    def __init__(self, recorder: Recorder, name: str, branch: str) -> None:
        self._recorder = recorder
        self._key: tuple[Subject, str, str] = "variant", name, branch

    def delivered(self, requests: Sequence[Request], failures: Failures) -> None:
        for request in cast(Sequence[Inference], requests):
            last = request.timings[-1] if type(request.answer) is Body and request.timings else None
            count_end(self._recorder.new[self._key], request, last.end_ms - last.start_ms if last else 0)
            self._recorder.has_news.set()
