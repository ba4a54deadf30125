"""The source: which partitions are ours, whose turn it is to be read, and their committed offsets.

Kafka takes every partition away at a rebalance and hands most of them straight back. A partition that comes back
keeps its offsets, and so its running calls. Any other is marked as revoked.
"""

import logging
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from itertools import groupby
from time import monotonic

from inferbus.engine.decide.budget import Offer
from inferbus.engine.decide.offsets import PartitionOffsets
from inferbus.engine.decide.queues import Queue
from inferbus.engine.delivery.rereading import Rereading
from inferbus.engine.ports import Member
from inferbus.errors import InferbusError
from inferbus.kafka.errors import FORBIDDEN, KafkaError
from inferbus.kafka.records import Checkpoint, Record, TopicPartition
from inferbus.runtime.waits import WakeUp, to_next_tick

log = logging.getLogger(__name__)

POLL_SECONDS = 0.2
IDLE_AFTER, IDLE_POLL_SECONDS = 3.0, 1.0
BRIEF_POLL_SECONDS = 0.01  # while a queue is left out, since it may soon have room
SURVEY_INTERVAL = 5.0

# Returns what was last committed in partitions whose commits Kafka has forgotten.
Recall = Callable[[list[TopicPartition]], Awaitable[Mapping[TopicPartition, Checkpoint]]]


class Source:
    def __init__(
        self,
        member: Member,
        topics: Mapping[str, Queue],
        on_loss: Callable[[TopicPartition, int, range], None],
        starts: Mapping[TopicPartition, int] = {},
        recall: Recall | None = None,
    ) -> None:
        """Each topic comes with its queue. `on_loss` is told how many of a range were deleted before they were read.

        A partition with no commit is read from where `recall` says, or its offset in `starts`, or else its beginning.
        """
        self._starts = dict(starts)
        self._recall = recall
        self._on_loss = on_loss
        self._survey_due = WakeUp()
        self._member = member
        self._topics = topics
        self.queues = list(dict.fromkeys(topics.values()))
        self._partitions: dict[TopicPartition, PartitionOffsets] = {}
        self._assignment: list[TopicPartition] | None = None
        self._busy_at = monotonic()
        self.rereading: Rereading | None = None
        self._next_rereading: Rereading | None = None
        self._had_turn: set[TopicPartition] = set()
        self.is_assigned = False  # whether `partitions` matches the group's assignment

    @property
    def partitions(self) -> Collection[PartitionOffsets]:
        return self._partitions.values()

    @property
    def readings(self) -> Collection[PartitionOffsets]:
        """Returns its partitions, and the second reading of one of them if there is any."""
        return [*self.partitions, self.rereading.partition] if self.rereading else self.partitions

    def reread(self, rereading: Rereading) -> None:
        """Takes up a second reading at the next poll. It lasts until its partition, or the live one, is revoked."""
        self._next_rereading = rereading

    @property
    def is_idle(self) -> bool:
        """It has had no record and no rebalance for a while, and nothing is pending."""
        if any(each.pending for each in self.partitions) or self.rereading or not self._is_settled:
            self._busy_at = monotonic()
        return monotonic() > self._busy_at + IDLE_AFTER

    @property
    def _is_settled(self) -> bool:
        return self.is_assigned and self._assignment is not None

    def join(
        self,
        before_rebalance: Callable[[], Awaitable[None]],
        after_rebalance: Callable[[], None],
        wake: Callable[[], None],
    ) -> None:
        """`wake` asks for a poll, which takes up a new assignment."""

        async def on_revoked() -> None:
            self._assignment = None
            try:
                await before_rebalance()
            finally:
                self.is_assigned = False

        def on_assigned(assignment: list[TopicPartition]) -> None:
            self._assignment = assignment  # a listener's errors are swallowed, so `poll` does the work
            wake()

        self._after_rebalance = after_rebalance
        self._member.join(list(self._topics), on_revoked, on_assigned)

    async def poll(self, offers: Sequence[Offer]) -> list[tuple[PartitionOffsets, list[Record]]]:
        """Gives new records, with their offsets opened. Call this even with no room, to stay in the group."""
        if any(partition.revoked for partition in self.partitions):  # a transaction found another owner's commit
            self.is_assigned = False
        room = 0
        if self.rereading:
            room, offers = _without(self.rereading.partition, offers)
        fetched = await self._fetch(offers if self.is_assigned else [], room)
        if self._assignment is not None and not self.is_assigned:
            await self._take_up(self._assignment)
            return []
        if starts := self._member.log_starts():
            self._pass_deleted(starts, fetched)
        partitions = [self._partition_for(at, records[0].offset) for at, records in fetched.items()]
        opened = [(each, each.open(fetched[each.at], monotonic())) for each in partitions]
        # Old records go first, so that the live ones are seen to overtake them.
        return self._take_reread(room) + opened if self.rereading or self._next_rereading else opened

    async def commit(self, checkpoints: Mapping[PartitionOffsets, Checkpoint | None]) -> None:
        """Commits the finished offsets.

        A commit that fails is not an error: the next one covers it, or a new owner repeats some work.
        """
        changes = {partition: at for partition, at in checkpoints.items() if at and at != partition.committed}
        for partition in [each for each in changes if each.rereads]:  # whoever began that reading keeps its place
            partition.committed = changes.pop(partition)
        if changes and self.is_assigned and await self._member.commit({each.at: at for each, at in changes.items()}):
            for partition, checkpoint in changes.items():
                partition.committed = checkpoint

    async def read_commit(self, partition: PartitionOffsets) -> Checkpoint | None:
        """Returns a partition's very latest commit, for a transactor that has fenced all others."""
        return (await self._member.committed([partition.at], stable=True, group=partition.group)).get(partition.at)

    async def survey(self) -> None:
        """Keeps asking where the logs start, so that a deletion is noticed while nothing is being fetched."""
        while True:
            await self._survey_due.sleep(to_next_tick(SURVEY_INTERVAL))
            await self._member.look_at_starts(list(self._partitions))

    async def pass_trailing_gaps(self) -> None:
        """Moves idle partitions past offsets with no record, or a transaction's marker would be a lag for ever."""
        for partition in list(self.partitions):
            if self.is_assigned and partition.next_offset is not None and not partition.pending:
                if (position := await self._member.position(partition.at)) is None:
                    return
                self._pass_deleted(self._member.log_starts(), {})  # or a deletion would be taken for a gap
                if self.is_assigned:
                    partition.pass_gap(position)

    def _take_reread(self, room: int) -> list[tuple[PartitionOffsets, list[Record]]]:
        if not self._is_settled:
            return []
        if (reading := self.rereading) and (reading.partition.revoked or reading.live.revoked):
            self.rereading = None
            self._revoke([reading.partition])
        elif not reading:
            self.rereading, self._next_rereading = self._next_rereading, None
        elif records := reading.take(room, monotonic()):
            return [(reading.partition, records)]
        return []

    async def _fetch(self, offers: Sequence[Offer], room_to_reread: int) -> Mapping[TopicPartition, list[Record]]:
        """Fetches from the first offer that has records at hand, or else from whichever gets some."""
        for partitions, count in offers if len(offers) > 1 else ():
            if fetched := await self._fetch_in_turn([each.at for each in partitions], count, 0):
                return fetched
        wanted = [each.at for partitions, _ in offers for each in partitions]
        offered = {partitions[0].queue for partitions, _ in offers}
        is_brief = len(self.queues) > 1 and any(
            not (each.queue in offered or each.queue.is_paused) for each in self.partitions
        )
        seconds = 0 if not wanted else BRIEF_POLL_SECONDS if is_brief else POLL_SECONDS
        if len(wanted) == len(self._partitions) > 0 and self.is_idle:
            seconds = to_next_tick(IDLE_POLL_SECONDS)
        if self.rereading:
            seconds = 0 if room_to_reread and self.rereading.is_moving else BRIEF_POLL_SECONDS
        return await self._fetch_in_turn(wanted, min([count for _, count in offers], default=0), seconds)

    async def _fetch_in_turn(
        self, wanted: list[TopicPartition], max_records: int, seconds: float
    ) -> Mapping[TopicPartition, list[Record]]:
        """Fetches from the partitions in turn.

        A partition that has given records is not read again until each of the others has had its turn.
        """
        waiting = [at for at in wanted if at not in self._had_turn]
        fetched = await self._member.fetch(waiting, max_records, 0) if 0 < len(waiting) < len(wanted) else {}
        if not fetched:
            self._had_turn.difference_update(wanted)
            fetched = await self._member.fetch(wanted, max_records, seconds)
        self._had_turn.update(fetched)
        if fetched:
            self._busy_at = monotonic()
        return fetched

    async def _take_up(self, assignment: list[TopicPartition]) -> None:
        try:
            commits = await self._member.committed(assignment)
            missing = [at for at in assignment if at not in commits]
            recalled = await self._recall(missing) if missing and self._recall else {}
        except (KafkaError, InferbusError, TimeoutError) as error:
            if isinstance(error, FORBIDDEN):
                raise
            log.warning("cannot read the committed offsets yet: %r", error)
            return
        if self._assignment is not assignment:  # another rebalance began meanwhile
            return
        before, self._partitions = self._partitions, {}
        for at in assignment:
            commit, kept = commits.get(at), before.get(at)
            is_kept = kept and kept.is_current(commit)
            self._partitions[at] = kept if kept and is_kept else self._new_partition(at, commit, recalled.get(at))
            if (start := self._starts.pop(at, None)) is not None and self._partitions[at].next_offset is None:
                self._partitions[at].pass_gap(start)
        self._member.start_at({each.at: each.next_offset or 0 for each in self.partitions})
        self.is_assigned = True
        if any(each.next_offset is None for each in self.partitions):
            self._survey_due.set()  # which gives them a position to commit
        numbers = {topic: [at.partition for at in some] for topic, some in groupby(assignment, lambda at: at.topic)}
        for place, topic in enumerate(self._topics):
            log.info(
                "serving %s, partitions %s",
                topic,
                numbers.get(topic, "none" if place else "none: other replicas have them all"),
            )
        self._revoke([each for each in before.values() if self._partitions.get(each.at) is not each])

    def _new_partition(
        self, at: TopicPartition, commit: Checkpoint | None, recalled: Checkpoint | None
    ) -> PartitionOffsets:
        if recalled:
            log.info("Kafka has forgotten the commit in %s-%d; going on from its copy, at offset %d", *at, recalled[0])
        partition = PartitionOffsets(at, commit or recalled, self._topics[at.topic])
        partition.committed = commit  # so that what was recalled is committed again
        return partition

    def _pass_deleted(
        self, starts: Mapping[TopicPartition, int], fetched: Mapping[TopicPartition, list[Record]]
    ) -> None:
        for at, log_start in starts.items():
            if not (self.is_assigned and (partition := self._partitions.get(at))):
                continue
            # Records may have been fetched before they were deleted.
            start = min(log_start, fetched[at][0].offset) if at in fetched else log_start
            first = partition.next_offset
            if lost := partition.pass_deleted(start):
                self._on_loss(at, lost, range(first or 0, start))
            if start > (first or 0) and at not in fetched:
                self._member.start_at({at: start})

    def _partition_for(self, at: TopicPartition, first_offset: int) -> PartitionOffsets:
        old = self._partitions[at]
        if first_offset < (old.next_offset or 0):
            log.warning("%s-%d was truncated or made anew; reading it from offset %d", *at, first_offset)
            self._partitions[at] = PartitionOffsets(at, queue=old.queue)
            self._partitions[at].committed = old.committed  # or a transaction would take it for another owner's
            self._revoke([old])
        return self._partitions[at]

    def _revoke(self, partitions: list[PartitionOffsets]) -> None:
        for partition in partitions:
            partition.revoked = True
        if self.rereading and self.rereading.live.revoked:
            self.rereading.partition.revoked = True
        self._after_rebalance()


def _without(partition: PartitionOffsets, offers: Sequence[Offer]) -> tuple[int, list[Offer]]:
    """Returns how many records are offered to that partition, and the offers to the others."""
    room = sum([count for partitions, count in offers if partition in partitions])
    others = [([each for each in partitions if each is not partition], count) for partitions, count in offers]
    return room, [offer for offer in others if offer[0]]
