"""What a name has done of late, folded from its activity topic: figures for a window, charts and a timeline. No I/O."""

from collections import Counter, defaultdict, deque
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field

import msgspec

from inferbus.kafka.records import Record
from inferbus.telemetry.figures import Figures, percentile
from inferbus_schemas.activity import MINUTE_MS, Counts, Event, Series, Subject
from inferbus_schemas.result import Usage

FINE_MS, FINE_KEPT_MS = 5000, 30 * MINUTE_MS  # the step of short charts, and how far they reach
SAME_EVENT_MS = 15_000  # replicas that tell of the same thing do so within this
SILENT_MS = 150_000  # a replica that runs writes at least once a minute
LAG_KEPT_MS = 80_000
MAX_EVENTS = 5000

_ENTRY: msgspec.json.Decoder[Counts | Event] = msgspec.json.Decoder(Counts | Event)

Key = tuple[str, Subject, str, str]  # a series' stage, subject, name and branch


@dataclass
class Totals:
    """All the series of some span of time."""

    series: defaultdict[Key, Figures] = field(default_factory=lambda: defaultdict(Figures))
    usage: Usage | None = None
    last_outcome_ms: int | None = None
    last_call_ms: int = 0  # when a call last began, roughly

    def add(self, counts: Counts) -> None:
        for each in counts.series:
            self.series[counts.stage, each.of, each.name, each.branch].add(each)
            if each.of == "queue":
                self.last_outcome_ms = max(self.last_outcome_ms or 0, counts.at_ms)
            elif each.of == "calls":
                self.last_call_ms = max(self.last_call_ms, counts.at_ms - min(each.ms, default=0))
        if counts.usage:
            self.usage = counts.usage.plus(self.usage)

    def of(
        self, of: Subject, *, stage: str | None = None, name: str | None = None, branch: str | None = None
    ) -> Figures:
        """Returns the sum of the series that match."""
        total, wanted = Figures(), (stage, of, name, branch)
        for key, figures in self.series.items():
            if all(want in (None, part) for want, part in zip(wanted, key, strict=True)):
                total.add(figures)
        return total


class Point(msgspec.Struct, gc=False):
    """One step of a chart."""

    at_ms: int  # its start
    ok: int = 0
    error: int = 0
    dropped: int = 0
    tokens: int = 0
    p50_ms: int | None = None
    p99_ms: int | None = None
    lag: int | None = None


class Happening(msgspec.Struct):
    """One line of the timeline."""

    what: str
    words: str
    at_ms: int
    stage: str
    times: int = 1  # that it was told of, as by several replicas


class _Chart:
    def __init__(self, step_ms: int) -> None:
        self.step_ms = step_ms
        self.points: dict[int, Point] = {}
        self._times: dict[int, Counter[int]] = {}  # of the last points alone, since they take much memory

    def add(self, at_ms: int, outcomes: Figures, tokens: int, lag: int | None) -> None:
        at_ms -= at_ms % self.step_ms
        point = self.points.setdefault(at_ms, Point(at_ms))
        point.ok, point.error = point.ok + outcomes.ok, point.error + outcomes.error
        point.dropped, point.tokens = point.dropped + outcomes.dropped, point.tokens + tokens
        point.lag = point.lag if lag is None else lag
        if outcomes.ms:
            (times := self._times.setdefault(at_ms, Counter())).update(outcomes.ms)
            point.p50_ms, point.p99_ms = percentile(times, 0.5), percentile(times, 0.99)
            self._times = {at: each for at, each in self._times.items() if at >= at_ms - 2 * self.step_ms}

    def forget(self, before_ms: int) -> None:
        self.points = {at: point for at, point in self.points.items() if at >= before_ms}


class Activity:
    def __init__(self) -> None:
        self.has_counts = False
        self.detailed_from_ms = 0  # what is older is kept only in the charts
        self._last: dict[str, Counts] = {}  # by replica
        self._changes: deque[Counts] = deque()  # what each record added to the one before it
        self._fine, self._coarse = _Chart(FINE_MS), _Chart(MINUTE_MS)
        self._events: deque[Event] = deque(maxlen=MAX_EVENTS)
        self._stopped: set[str] = set()

    def read(self, records: Iterable[Record]) -> None:
        """Takes records in the topic's order, from the start of some minute."""
        for record in records:
            with suppress(ValueError, RecursionError):
                if isinstance(entry := _ENTRY.decode(record.value or b""), Counts):
                    self._add(entry)
                else:
                    self._events.append(entry)
                    self._stopped.update([entry.replica] if entry.what == "stop" else [])

    def forget(self, now_ms: int, kept_ms: int) -> None:
        while self._changes and self._changes[0].at_ms < self.detailed_from_ms:
            self._changes.popleft()
        self._fine.forget(now_ms - FINE_KEPT_MS)
        self._coarse.forget(now_ms - kept_ms)
        self._last = {replica: each for replica, each in self._last.items() if each.at_ms >= now_ms - kept_ms}
        self._stopped &= self._last.keys()

    @property
    def first_ms(self) -> int:
        """Returns the start of the first minute that has counts, or 0."""
        return min(self._coarse.points, default=0)

    def totals(self, since_ms: int, *, enough: float = float("inf")) -> Totals:
        """Adds up from the newest counts back to that time, or until there are `enough` outcomes."""
        totals, outcomes = Totals(), 0
        for change in reversed(self._changes):
            if change.at_ms > since_ms and outcomes < enough:
                totals.add(change)
                outcomes += sum(sum(each.ends.values()) for each in change.series if each.of == "queue")
        return totals

    def points(self, since_ms: int, now_ms: int, most: int) -> tuple[int, list[Point]]:
        """Returns a step in ms, and a point for each step in which some replica ran. Merged steps show their worst."""
        chart = self._fine if now_ms - since_ms <= FINE_KEPT_MS else self._coarse
        step_ms, merged = chart.step_ms * max(1, -((since_ms - now_ms) // (chart.step_ms * most))), dict[int, Point]()
        for at_ms, point in sorted(chart.points.items()):
            if at_ms + chart.step_ms > since_ms:
                _merge(merged.setdefault(start := at_ms - at_ms % step_ms, Point(start)), point)
        return step_ms, [*merged.values()]

    def timeline(self, since_ms: int, now_ms: int) -> list[Happening]:
        """Returns the oldest first."""
        silent = [
            Event("crash", "a replica has gone without stopping, as after a crash", each.at_ms, each.stage)
            for replica, each in self._last.items()
            if replica not in self._stopped and each.at_ms < now_ms - SILENT_MS
        ]
        lines: list[Happening] = []
        latest: dict[tuple[str, str], Happening] = {}
        for event in sorted([*self._events, *silent], key=lambda event: event.at_ms):
            same = latest.get((event.stage, event.words))
            is_echo = same and event.at_ms < same.at_ms + SAME_EVENT_MS and not _has_ended(same, lines)
            if same and (is_echo or event.at_ms == same.at_ms):
                same.times += 1
            elif event.at_ms >= since_ms:
                lines.append(Happening(event.what, event.words, event.at_ms, event.stage))
                latest[event.stage, event.words] = lines[-1]
        return lines

    def _add(self, counts: Counts) -> None:
        before, self.has_counts = self._last.get(counts.replica), True
        if before and before.at_ms > counts.at_ms:  # a write that was tried again
            return
        self._last[counts.replica] = counts
        change = _change(before, counts) if before and before.minute_ms == counts.minute_ms else counts
        if change.at_ms >= self.detailed_from_ms:
            self._changes.append(change)
        outcomes = Figures()
        for each in change.series:
            if each.of == "queue":
                outcomes.add(each)
        lags = [each.lag for each in self._last.values() if each.at_ms > counts.at_ms - LAG_KEPT_MS]
        lag = None if all(each is None for each in lags) else sum(filter(None, lags))
        for chart in (self._fine, self._coarse):
            chart.add(counts.at_ms, outcomes, change.usage.total_tokens if change.usage else 0, lag)


def _has_ended(line: Happening, lines: list[Happening]) -> bool:
    """Says whether its opposite has come since, so that the same words tell of something new."""
    opposites = {"pause": "resume", "resume": "pause", "outage": "recovery", "recovery": "outage", "share": "share"}
    later = (each for each in lines[-20:] if each.at_ms >= line.at_ms and each is not line and each.stage == line.stage)
    return any(each.what == opposites.get(line.what) for each in later)


def _change(before: Counts, now: Counts) -> Counts:
    earlier, series = {(each.of, each.name, each.branch): each for each in before.series}, []
    for each in now.series:
        old = earlier.get(key := (each.of, each.name, each.branch)) or Series(*key)
        if each != old:
            ms, wait_ms = Counter(each.ms) - Counter(old.ms), Counter(each.wait_ms) - Counter(old.wait_ms)
            series.append(Series(*key, Counter(each.ends) - Counter(old.ends), ms, wait_ms))
    usage = now.usage
    if usage and before.usage:
        pairs = zip(msgspec.structs.astuple(usage), msgspec.structs.astuple(before.usage), strict=True)
        usage = Usage(*(new - old for new, old in pairs)) if usage != before.usage else None
    return msgspec.structs.replace(now, series=series, usage=usage)


def _merge(whole: Point, part: Point) -> None:
    whole.ok, whole.error = whole.ok + part.ok, whole.error + part.error
    whole.dropped, whole.tokens = whole.dropped + part.dropped, whole.tokens + part.tokens
    for name in ("p50_ms", "p99_ms", "lag"):
        known = [value for value in (getattr(whole, name), getattr(part, name)) if value is not None]
        setattr(whole, name, max(known, default=None))
