"""A service's side of its control topic: it obeys commands, and reports for `status`."""

import logging
from collections.abc import Sequence
from math import inf
from time import monotonic

from inferbus.config import Topics
from inferbus.control.state import PROBLEM_REPEAT, ControlState, message_for
from inferbus.engine.decide.cancels import Cancels
from inferbus.engine.health import joined
from inferbus.kafka.errors import MAY_NOT_USE_TOPIC
from inferbus.kafka.records import Message, Record
from inferbus.kafka.writer import explain_unwritten
from inferbus.runtime.clock import epoch_ms
from inferbus.runtime.waits import WakeUp, to_next_tick
from inferbus.worker.assembly import Assembly
from inferbus_schemas.control import Cancel, Layout, Loss, Pause, Problem, Rescore, Share

log = logging.getLogger(__name__)

REPORT_INTERVAL = 0.5
LAYOUT_REPEAT = 600.0  # in case the topic was made anew
UNCLAIMED_SHARE_KEPT = 3 * LAYOUT_REPEAT  # any replica that has the variant will have said so by then
RETRY_INTERVAL = 5.0
UNREPORTED = "`inferbus status` will lack its reports, and no copy of its commits will be kept"


class Control:
    def __init__(self, topics: Topics, assemblies: Sequence[Assembly]) -> None:
        """Commands are for the first engine and its shadows. The others are hooks, which finish what they are owed."""
        self.topic = topics.control
        self._layout = topics.layout
        self._assemblies = assemblies
        self._obeying = [assemblies[0], *(each for each in assemblies if each.is_shadow)]
        self._cancels: list[Cancel] = []
        self._writer = assemblies[0].writer
        self.state = ControlState()
        self.is_awaited = True  # no call may be made until it is known whether there is a pause
        self.why_unread = "Kafka has not answered"
        self._is_live = self._was_refused = False
        self._layout_at = -inf
        self._report_now = WakeUp()
        self._claimed_at: dict[str, float] = {}  # when each variant was last heard of
        assert assemblies[0].recorder
        self._note = assemblies[0].recorder.note
        self._troubles: dict[Assembly, str] = {}  # each one's kind on the timeline
        self._rescore: Rescore | None = None
        self._reported: dict[Assembly, tuple[Problem, float]] = {}

    def known_state(self) -> ControlState | None:
        """Returns what the topic holds, or None until all of it has been read."""
        return self.state if self._is_live else None

    def hear(self, records: Sequence[Record]) -> None:
        entries = self.state.apply(records)
        for entry in entries:
            if isinstance(entry, Layout):
                self._claimed_at |= {each.name: monotonic() for each in entry.variants}
            elif isinstance(entry, Share):
                self._claimed_at[entry.variant] = monotonic()
        if self._is_live and records:
            self._obey()
            if any(isinstance(entry, Pause) and entry.blames_requests for entry in entries):
                for assembly in self._obeying:
                    assembly.engine.blame_requests()

    def start_over(self) -> None:
        """The topic is about to be read from its beginning, so old commands must not be taken for new."""
        self.state, self._is_live, self._layout_at = ControlState(), False, -inf

    def caught_up(self) -> None:
        """All that was on the topic at start has been heard."""
        self._is_live, self.is_awaited = True, False
        self._obey()
        self._report_now.set()  # until the layout is out, commands refuse this service's queues and variants

    async def report(self) -> None:
        unwritten: dict[bytes | None, Message] = {}
        losses: dict[str, Loss] = {}
        while True:
            if self._is_live and (news := [*unwritten.values(), *self._news(), *self._new_losses(losses)]):
                failures = await self._writer.write(list({message.key: message for message in news}.values()))
                unwritten = {message.key: message for message, _ in failures}
                if failures and isinstance(failures[0][1], MAY_NOT_USE_TOPIC) and not self._was_refused:
                    log.warning("%s, or %s", explain_unwritten(*failures[0]), UNREPORTED)
                    self._was_refused = True
            await self._report_now.sleep(RETRY_INTERVAL if unwritten else to_next_tick(REPORT_INTERVAL))

    def _obey(self) -> None:
        self._obey_pauses()
        self._obey_cancels()
        if rescorer := self._assemblies[0].rescorer:
            rescorer.obey(self.state)
            self._note_rescore()
        if traffic := self._assemblies[0].traffic:
            for name in traffic.obey(self.state.shares):
                why = ", since it was taken out" if name in traffic.taken_out else ""
                log.warning("the variant %s has a share of %g%%%s", name, traffic.percents[name], why)
                at_ms = next((share.at_ms for share in self.state.shares if share.variant == name), None)
                self._note("share", f"the variant {name} has a share of {traffic.percents[name]:g}%{why}", at_ms)

    def _obey_pauses(self) -> None:
        pauses, main = {pause.queue: pause for pause in self.state.pauses}, self._assemblies[0]
        before = {None: main.engine.is_paused} | {queue.name: queue.is_paused for queue in main.queues}
        for queue, was_paused in before.items():
            of = f" of the queue {queue}" if queue else ""
            if (pause := pauses.get(queue)) and not was_paused:
                subject = f"the queue {queue} is " if queue else ""
                command = f"inferbus resume --queue {queue}" if queue else "inferbus resume"
                log.warning("%spaused until `%s`%.200s", subject, command, pause.reason and f": {pause.reason}")
                self._note("pause", f"{subject or 'it is '}paused{pause.reason and f': {pause.reason}'}", pause.at_ms)
            elif was_paused and not pause:
                log.info("the pause%s has ended", of)
                self._note("resume", f"the pause{of} has ended")
        for assembly in self._obeying:
            for each in assembly.queues:
                each.is_paused = each.name in pauses
            assembly.engine.pause(None in pauses)

    def _note_rescore(self) -> None:
        before, self._rescore = self._rescore, self.state.running_rescore
        if before and before != self._rescore:
            is_cancelled = self.state.rescore and self.state.rescore.cancelled
            self._note("rescore", f"the rescore is {'cancelled' if is_cancelled else 'done'}")
        if self._rescore and before != self._rescore:
            self._note("rescore", "a rescore has begun", self._rescore.at_ms)

    def _note_trouble(self, assembly: Assembly, words: str | None, *, is_outage: bool) -> None:
        """Puts the start and the end of each spell on the timeline, and not every change of its words."""
        kind = "" if not words else "outage" if is_outage else "trouble"
        subject = "it" if assembly is self._assemblies[0] else f"the {assembly.label}"
        before = self._troubles.get(assembly, "")
        if kind == before or assembly.engine.is_starting:
            return
        if before == "outage" or not kind:
            now = "serves again" if before == "outage" else "is out of that trouble"
            self._note("recovery", f"{subject} {now}")
        if words:
            self._note(kind, f"{subject} is not serving: {words}" if is_outage else words)
        self._troubles[assembly] = kind

    def _obey_cancels(self) -> None:
        cancels = self.state.cancels
        if cancels != self._cancels:
            self._cancels, heeded = cancels, Cancels(cancels) if cancels else None
            for assembly in self._obeying:
                assembly.cancel(heeded)

    def _news(self) -> list[Message]:
        news, now = [], monotonic()
        if now >= self._layout_at + LAYOUT_REPEAT:
            self._layout_at = now
            news.append(message_for(self.topic, self._layout))
        news += self._unclaimed_shares(now)
        while (traffic := self._assemblies[0].traffic) and traffic.unreported:
            news.append(message_for(self.topic, traffic.unreported.pop()))
        for assembly in self._assemblies:
            stop, (reported, at) = assembly.engine.problem, self._reported.get(assembly, (None, -inf))
            words = stop or joined(remark() for remark in assembly.remarks)
            self._note_trouble(assembly, words, is_outage=bool(stop))
            if words and now >= at + PROBLEM_REPEAT:
                problem = Problem(assembly.label, words, epoch_ms(), serves=not stop or assembly.is_shadow)
                self._reported[assembly] = problem, now
                news.append(message_for(self.topic, problem))
            elif reported and not words:
                del self._reported[assembly]
                news.append(message_for(self.topic, reported, deletes=True))
        return news

    def _unclaimed_shares(self, now: float) -> list[Message]:
        """Deletes the shares of variants that no replica has any more, or a later one of that name would get them."""
        own = {each.name for each in self._layout.variants}
        return [
            message_for(self.topic, share, deletes=True)
            for share in self.state.shares
            if share.variant not in own and now >= self._claimed_at[share.variant] + UNCLAIMED_SHARE_KEPT
        ]

    def _new_losses(self, own: dict[str, Loss]) -> list[Message]:
        """Adds to each partition's total. `own` has the totals that we wrote, which may not have come back yet."""
        news = []
        for assembly in self._assemblies:
            while assembly.unreported_losses:
                at, count = assembly.unreported_losses.popitem()
                self._note("loss", f"{count:,} requests were deleted from {at.topic} before they were read")
                loss = Loss(at.topic, at.partition, count, epoch_ms())
                earlier = [each.count for each in (*self.state.losses, *own.values()) if each.key == loss.key]
                loss.count += max(earlier, default=0)
                own[loss.key] = loss
                news.append(message_for(self.topic, loss))
        return news
