"""The names that the gateway serves: those of its config, and those whose services it finds on the cluster."""

import asyncio
import logging
from contextlib import suppress
from difflib import get_close_matches
from time import monotonic

from inferbus.config import Config
from inferbus.config.values import is_name
from inferbus.control.topic import read_control
from inferbus.errors import InferbusError
from inferbus.kafka.connect import Admin
from inferbus.kafka.errors import KafkaError, explain
from inferbus.kafka.probe import Probe
from inferbus.ops.names import names_among
from inferbus_gateway.index import Index
from inferbus_gateway.indexer import Indexer
from inferbus_gateway.refusal import Refusal
from inferbus_gateway.shared import SingleFlight, in_time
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
        self._topics: set[str] = set()
        self._layouts_due = 0.0
        self._looking = SingleFlight(self._look)
        self._awaited: list[Indexer] | None = None  # those that were there at the start

    async def indexer_of(self, name: str, caller: Caller, queue: str | None = None) -> Indexer:
        """Looks at the cluster again before it says that there is no such name or queue."""
        if not ((indexer := self.indexers.get(name)) and (queue is None or queue in indexer.topics.queues)):
            await self.look()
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

    async def look(self) -> None:
        await in_time(self._looking.next())

    def why_not_ready(self) -> str | None:
        """A name that comes later, or whose topics cannot be read, takes no replica out of service."""
        if self._awaited is None:
            return self.problem or "it has not yet looked at the cluster"
        self._awaited = [indexer for indexer in self._awaited if not (indexer.is_whole or indexer.problem)]
        return self.problem or next((f"it is still reading the topics of {each.name}" for each in self._awaited), None)

    async def refresh_gauges(self) -> None:
        """Does nothing, since the gauges are read from the indexers when they are scraped."""

    async def keep_looking(self) -> None:
        try:
            while True:
                with suppress(Refusal):
                    await self._looking.next()
                await asyncio.sleep(LOOK_INTERVAL)
        finally:
            for indexer in self.indexers.values():
                indexer.stop()

    async def keep_sweeping(self) -> None:
        while True:
            await asyncio.sleep(0.25 if self._index.sweep() else 60)

    async def _look(self) -> None:
        try:
            async with asyncio.timeout(PATIENCE):
                topics = set(await self._admin.list_topics())
            await self._update(topics)
        except (KafkaError, InferbusError, TimeoutError) as error:
            silent = f"Kafka at {self.config.kafka.servers} does not answer"
            problem = explain(error) if isinstance(error, KafkaError) else str(error) or silent
            if not self.problem:
                log.warning("%s", problem)
            self.problem = problem
            raise Refusal(503, problem) from None
        self.problem = None
        if self._awaited is None:
            self._awaited = list(self.indexers.values())

    async def _update(self, topics: set[str]) -> None:
        configured, news = {*self.config.models, *self.config.pipelines}, topics - self._topics
        # Only a service creates a dead-letter topic. A batch job's own forwarder serves nobody else.
        sure = {name for name in names_among(self.config, topics, "dead-letter") if ".batch." not in name}
        sure &= names_among(self.config, topics, "requests")
        is_due = monotonic() >= self._layouts_due
        for name in sorted(filter(is_name, configured | sure | names_among(self.config, topics, "control"))):
            stem = self.config.topics(name).stem
            # A service makes its topics a moment before it says what they are.
            has_news = is_due or not self.config.knows(name) or any(topic.startswith(stem) for topic in news)
            if name not in configured and has_news:
                self.config = self.config.knowing(name, (await read_control(self._admin, self.config, name)).layout)
            own = self.config.topics(name)
            is_there = name in configured or (own.requests in topics and (name in sure or self.config.knows(name)))
            if is_there and own.dialect in DIALECTS:
                if name not in self.indexers:
                    self.indexers[name] = Indexer(name, self.config, self._admin, self._probe, self._index)
                self.indexers[name].follow(own, topics)
            elif gone := self.indexers.pop(name, None):
                gone.stop()
        for name in [
            name
            for name, indexer in self.indexers.items()
            if name not in configured and indexer.topics.requests not in topics
        ]:
            self.indexers.pop(name).stop()
        self._topics = topics
        if is_due or news:
            self._layouts_due = monotonic() + (LOOK_INTERVAL if news else LAYOUT_INTERVAL)
