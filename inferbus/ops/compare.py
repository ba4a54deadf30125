"""Reads the outcomes that `inferbus compare` needs. A shadow's wait for the real ones on disk, not in memory."""

import sqlite3
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, closing, suppress
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from inferbus.config import Config
from inferbus.config.values import is_name, nearest
from inferbus.control.topic import with_layout
from inferbus.errors import InferbusError
from inferbus.kafka.connect import Admin, open_admin
from inferbus.kafka.reader import open_reader
from inferbus.kafka.records import Record
from inferbus.kafka.topics import exists
from inferbus.ops.accuracy import Judge, Question, Verdict
from inferbus.ops.agreement import Comparer, Comparison, Contender
from inferbus.ops.labels import label_in, labels_in
from inferbus.payload import jsontext
from inferbus.payload.store import PayloadStore, open_store
from inferbus.requester.history import CLOCK_SKEW_MS
from inferbus.requester.records import parse_result
from inferbus.requester.stored import stored_output
from inferbus.runtime.clock import epoch_ms
from inferbus_schemas.result import MAIN, Result


async def compare(
    config: Config, name: str, wanted: Sequence[str], since: float, on: str | None, tolerance: float
) -> Comparison:
    """Compares one variant with `main`, or two with each other."""
    async with _outcomes_of(config, name, since) as outcomes:
        names = [MAIN, *wanted][-2:]
        if names[0] == names[1]:
            raise InferbusError(f"{names[0]} would be compared with itself; name another variant")
        found = {each: await outcomes.find(each, as_shadow=bool(on or tolerance)) for each in names if each != MAIN}
        main = next(iter(found.values()))._replace(name=MAIN, role=MAIN)
        base, other = (found.get(each, main) for each in names)
        comparer = Comparer(base, other, on, tolerance)
        if "shadow" in (base.role, other.role):
            return await _join(outcomes, base, other, comparer)
        if on or tolerance:
            raise InferbusError(
                f"{other.name} is no shadow, so no request has two outputs; "
                "leave out --on and --tolerance, or give --labels"
            )
        async for _, result in outcomes.read(is_shadow=False):
            comparer.count(result, base)
            comparer.count(result, other)
        return comparer.result()


async def judge(
    config: Config, name: str, wanted: Sequence[str], since: float | None, labels: str, question: Question
) -> Verdict:
    """Holds the answers of those variants, or else of all, against the labels in a file or a topic."""
    is_file = Path(labels).exists() or not is_name(labels)
    if is_file and not question.label_key:
        raise InferbusError("a file's rows have no key; say which field is the key, such as --label-key label.id")
    with closing(Judge(question)) as judge:
        for row in labels_in(Path(labels)) if is_file else ():
            judge.add_label(row)
        async with _outcomes_of(config, name, since) as outcomes:
            if not is_file:
                await _read_labels(outcomes.admin, config, labels, judge)
            for is_shadow in (False, True):
                async for record, result in outcomes.read(is_shadow=is_shadow):
                    if result.ok and (key := judge.labelled_key(record, result)) is not None:
                        judge.add_answer(key, result, await _output(result, outcomes.store), is_shadow=is_shadow)
            for each in wanted:
                if each != MAIN and not judge.has_answers_of(each):
                    await outcomes.find(each)  # only to refuse a name that is misspelt
        return judge.verdict([MAIN, *wanted][-2:] if wanted else ())


class _Outcomes:
    """A name's results and its shadows', since some time."""

    def __init__(self, admin: Admin, config: Config, name: str, since_ms: int) -> None:
        self.admin = admin
        self.store = open_store(config.payloads)
        self._config, self._name, self._topics = config, name, config.topics(name)
        self._since_ms = since_ms

    def read(self, *, is_shadow: bool, since_ms: int | None = None) -> AsyncIterator[tuple[Record, Result]]:
        topic = self._topics.shadow if is_shadow else self._topics.results
        return results_in(self.admin, self._config, topic, self._since_ms if since_ms is None else since_ms)

    async def find(self, wanted: str, *, as_shadow: bool = False) -> Contender:
        """Finds a variant in the config, or else in the outcomes. `as_shadow` prefers a time when it was a shadow."""
        known = {each.name: Contender(each.name, each.role, each.stage, each.branch) for each in self._topics.variants}
        if wanted in known and (known[wanted].role == "shadow" or not as_shadow):
            return known[wanted]
        names = set(known)
        for is_shadow in (as_shadow, not as_shadow):
            async for _, result in self.read(is_shadow=is_shadow):
                timings = result.timings[-1:] if is_shadow else result.timings
                names.update(timing.variant for timing in timings if timing.variant)
                if own := next((timing for timing in timings if timing.variant == wanted), None):
                    # A stage's variant names itself in the timings of all its branches.
                    of_stage = [each for each in result.timings if (each.stage, each.variant) == (own.stage, wanted)]
                    branch = own.branch if len(of_stage) == 1 else None
                    return Contender(wanted, "shadow" if is_shadow else "former", own.stage, branch)
            if wanted in known:
                return known[wanted]
        hint = nearest(wanted, sorted(names)) if names else "look further back with --since"
        raise InferbusError(f"{self._name} has no variant {wanted!r}, in its config or in these outcomes; {hint}")


@asynccontextmanager
async def _outcomes_of(config: Config, name: str, since: float | None) -> AsyncIterator[_Outcomes]:
    config.dialect(name, among=("native",))
    async with open_admin(config.kafka) as admin:
        config = await with_layout(admin, config, name)
        if not config.topics(name).has_all_results:
            raise InferbusError(f"{name} keeps only its failures, so there is nothing to compare; set `results: all`")
        if not await exists(admin, topic := config.topics(name).results):
            raise InferbusError(f"there is no topic {topic}; check the name")
        yield _Outcomes(admin, config, name, 0 if since is None else max(0, epoch_ms() - round(since * 1000)))


async def _join(outcomes: _Outcomes, base: Contender, other: Contender, comparer: Comparer) -> Comparison:
    """Joins outcomes by id and arrival time, since an id may be used again. A repeated outcome counts once."""
    shadow, partner = (other, base) if other.role == "shadow" else (base, other)
    with closing(sqlite3.connect("")) as waiting:  # in a temporary file
        waiting.execute("create table outcomes (id, arrival_ms, value, primary key (id, arrival_ms))")
        async for record, result in outcomes.read(is_shadow=True):
            if result.timings and result.timings[-1].variant == shadow.name:
                waiting.execute("replace into outcomes values (?, ?, ?)", (result.id, result.arrival_ms, record.value))
        (first_ms,) = waiting.execute("select min(arrival_ms) from outcomes").fetchone()
        partners = outcomes.read(is_shadow=partner.role == "shadow", since_ms=first_ms and first_ms - CLOCK_SKEW_MS)
        async for record, real in partners:
            if partner.role == "shadow" and not partner.timings_in(real):
                continue
            which = "from outcomes where id = ? and arrival_ms = ?", (real.id, real.arrival_ms)
            for (value,) in waiting.execute(f"select value {which[0]}", which[1]).fetchall():
                waiting.execute(f"delete {which[0]}", which[1])
                copy = parse_result(replace(record, value=value))
                pair = (real, copy) if shadow is other else (copy, real)
                if comparer.are_comparable(*pair):
                    comparer.compare(real.id, *[await _output(each, outcomes.store) for each in pair])
        return comparer.result(*waiting.execute("select count(*) from outcomes").fetchone())


async def _read_labels(admin: Admin, config: Config, topic: str, judge: Judge) -> None:
    if not await exists(admin, topic):
        raise InferbusError(f"there is no file and no topic named {topic}; check --labels")
    async with open_reader(admin, config.kafka, topic) as reader:
        async for records in reader.between(await reader.first_offsets(), await reader.end_offsets()):
            for record in records:
                judge.add_label(label_in(record), record.key, record.timestamp)


async def results_in(admin: Admin, config: Config, topic: str, since_ms: int) -> AsyncIterator[tuple[Record, Result]]:
    """Yields the results that the topic has been given since then. A topic that is missing has none."""
    if not await exists(admin, topic):
        return
    async with open_reader(admin, config.kafka, topic) as reader:
        async for records in reader.between(await reader.offsets_at(since_ms), await reader.end_offsets()):
            for record in records:
                with suppress(InferbusError):
                    yield record, parse_result(record)


async def _output(result: Result, store: PayloadStore | None) -> Any:
    return jsontext.loads(await stored_output(store, result)) if result.output_ref else result.output
