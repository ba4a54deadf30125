"""The names that the gateway serves: those of its config, and those whose services it finds on the cluster."""

import asyncio
import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from difflib import get_close_matches
from functools import partial
from time import monotonic

from inferbus.config import Config
from inferbus.config.values import is_name
from inferbus.control.topic import read_control
from inferbus.errors import InferbusError
from inferbus.kafka.connect import Admin
from inferbus.kafka.errors import KafkaError, explain
from inferbus.kafka.probe import Probe
from inferbus.ops.names import names_among
from inferbus.runtime.waits import to_next_tick
from inferbus_gateway.index import Index
from inferbus_gateway.indexer import Indexer
from inferbus_gateway.refusal import Refusal
from inferbus_gateway.shared import SingleFlight, in_background, in_time
from inferbus_gateway.tokens import Caller

log = logging.getLogger(__name__)

LOOK_INTERVAL = 2.0
LAYOUT_INTERVAL = 30.0
PATIENCE = 4.0
DIALECTS = "native", "llm-engine"  # whose results have ids


class Directory:
    def __init__(self, config: Config, admin: Admin, probe: Probe) -> None:
        self.config = config  # it comes to know the layouts that are found
        self.indexers: dict[str, Indexer] = {}
        self.problem: str | None = None
        self._admin, self._probe, self._index = admin, probe, Index()
        self._turn = asyncio.Lock()
        self._topics: set[str] = set()  # as they were last listed
        self._names, self._sure = set[str](), set[str]()
        self._seen: set[str] = set()  # as they were when all names were last looked at
        self._config_seen = config
        self._layouts_due = 0.0
        self._listing, self._looking = SingleFlight(self._list), SingleFlight(self._look)
        self._looking_at: dict[str, SingleFlight[None]] = {}  # by name
        self._awaited: list[Indexer] | None = None  # those that were there at the start

    async def indexer_of(self, name: str, caller: Caller, queue: str | None = None) -> Indexer:
        """Looks at the cluster again, for this name alone, before it says that there is no such name or queue."""
        if not ((indexer := self.indexers.get(name)) and (queue is None or queue in indexer.topics.queues)):
            await in_time(self._look_for(name))
        if not (indexer := self.indexers.get(name)):
            if is_name(name) and self.config.knows(name):
                raise Refusal(
                    400, f"{name} answers in the `{self.config.topics(name).dialect}` dialect, which has no ids"
                )
            close = get_close_matches(name[:250], filter(caller.may_use, self.indexers))
            hint = f"did you mean `{close[0]}`?" if close else "check the name, or start its forwarder or its stages"
            raise Refusal(404, f"no model or pipeline is named {name[:100]!r}; {hint}")
        if queue is not None and queue not in indexer.topics.queues:
            raise Refusal(404, f"{name} has no queue {queue[:100]!r}; it has: {', '.join(indexer.topics.queues)}")
        return indexer

    def use(self, config: Config) -> None:
        self.config, self._layouts_due = config.in_place_of(self.config), 0.0
        in_background(self._looking.next())

    async def look(self) -> None:
        await in_time(self._looking.next())

    def why_not_ready(self) -> str | None:
        """Returns why the replica is not ready.

        A name that comes later, or whose topics cannot be read, takes no replica out of service.
        """
        if self._awaited is None:
            return self.problem or "it has not yet looked at the cluster"
        self._awaited = [indexer for indexer in self._awaited if not (indexer.is_following or indexer.problem)]
        return self.problem or next((f"it has yet to open the topics of {each.name}" for each in self._awaited), None)

    async def refresh_gauges(self) -> None:
        """Does nothing, since the gauges are read from the indexers when they are scraped."""

    async def keep_looking(self) -> None:
        try:
            while True:
                with suppress(Refusal):
                    await self._looking.next()
                await asyncio.sleep(to_next_tick(LOOK_INTERVAL))
        finally:
            for indexer in self.indexers.values():
                indexer.stop()

    async def keep_sweeping(self) -> None:
        while True:
            await asyncio.sleep(0.25 if self._index.sweep() else 60)

    @contextmanager
    def _noting_problems(self) -> Iterator[None]:
        try:
            yield
        except Refusal:
            raise
        except (KafkaError, InferbusError, TimeoutError) as error:
            silent = f"Kafka at {self.config.kafka.servers} does not answer"
            problem = explain(error) if isinstance(error, KafkaError) else str(error) or silent
            if not self.problem:
                log.warning("%s", problem)
            self.problem = problem
            raise Refusal(503, problem) from None

    async def _list(self) -> None:
        with self._noting_problems():
            async with asyncio.timeout(PATIENCE):
                self._topics = set(await self._admin.list_topics())
        self._names, self._sure = self._names_in_topics()

    async def _look(self) -> None:
        await self._listing.next()
        topics, is_due = self._topics, monotonic() >= self._layouts_due
        news, names = topics - self._seen, self._names
        config = self.config
        is_same = not is_due and topics == self._seen and config is self._config_seen
        for name in sorted(names):
            if is_same and config.knows(name):
                continue
            stem = self.config.topics(name).stem
            # A service makes its topics a moment before it says what they are.
            if is_due or not self.config.knows(name) or any(topic.startswith(stem) for topic in news):
                await self._read_layout(name)
            self._update(name, name in self._sure)
        for name in self.indexers.keys() - names:
            self._update(name, is_sure=True)
        self._seen, self._config_seen, self.problem = topics, config, None
        self._looking_at = {name: each for name, each in self._looking_at.items() if name in names}
        if is_due or news:
            self._layouts_due = monotonic() + (LOOK_INTERVAL if news else LAYOUT_INTERVAL)
        if self._awaited is None:
            self._awaited = list(self.indexers.values())

    async def _look_for(self, name: str) -> None:
        await self._listing.next()
        if name in self._names:
            await self._read_layout(name)
            self._update(name, name in self._sure)

    def _names_in_topics(self) -> tuple[set[str], set[str]]:
        """Returns the names that may be served, and those among them whose topics show that they are."""
        config, topics = self.config, self._topics
        # Only a service creates a dead-letter topic. A batch job's own forwarder serves nobody else.
        sure = {name for name in names_among(config, topics, "dead-letter") if ".batch." not in name}
        sure &= names_among(config, topics, "requests")
        names = {*config.models, *config.pipelines, *sure, *names_among(config, topics, "control")}
        return set(filter(is_name, names)), sure

    async def _read_layout(self, name: str) -> None:
        if not self.config.first_step(name):
            await self._looking_at.setdefault(name, SingleFlight(partial(self._read_control, name))).next()

    async def _read_control(self, name: str) -> None:
        with self._noting_problems():
            state = await read_control(self._admin, self.config, name)
        self.config = self.config.knowing(name, state.layout)

    def _update(self, name: str, is_sure: bool) -> None:
        config, own = self.config, self.config.topics(name)
        is_found = own.requests in self._topics and (is_sure or config.knows(name))
        if (config.first_step(name) or is_found) and own.dialect in DIALECTS:
            if name not in self.indexers:
                self.indexers[name] = Indexer(name, config, self._admin, self._probe, self._index, self._turn)
            self.indexers[name].follow(config, self._topics)
        elif gone := self.indexers.pop(name, None):
            gone.stop()
