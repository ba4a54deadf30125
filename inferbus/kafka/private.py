"""Every use of aiokafka's private parts, which is why it is pinned to a minor version.

Nothing of aiokafka's is changed, since the host program may use it too. Our clients are subclasses, and where
aiokafka builds a helper by name, the subclass has a copy of that method that builds ours. Importing this module
checks that each part still exists, because some would otherwise fail in silence.
"""

import asyncio
import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from time import monotonic
from types import FunctionType, SimpleNamespace
from typing import Any, NoReturn

import aiokafka
from aiokafka import AIOKafkaClient, AIOKafkaConsumer, AIOKafkaProducer, TopicPartition, conn, errors
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.client import ConnectionGroup
from aiokafka.consumer import fetcher
from aiokafka.consumer.group_coordinator import GroupCoordinator
from aiokafka.producer import sender
from aiokafka.producer.message_accumulator import BatchBuilder, MessageAccumulator
from aiokafka.producer.transaction_manager import TransactionManager
from aiokafka.protocol.fetch import FetchRequest
from aiokafka.protocol.metadata import MetadataRequest
from aiokafka.protocol.transaction import InitProducerIdRequest
from aiokafka.record.default_records import DefaultRecordBatch, _DefaultRecordBatchPy, _DefaultRecordPy
from aiokafka.record.memory_records import MemoryRecords

from inferbus.errors import InferbusError
from inferbus.kafka import batches
from inferbus.kafka.errors import INVALID, NO_CONNECTION, TOO_LARGE, InvalidRecordError, OverRequestLimit
from inferbus.kafka.records import UNREADABLE, Message, Record
from inferbus.kafka.sequences import Numbering, Stamp
from inferbus.kafka.stream import AnswerReader
from inferbus.kafka.topic_names import TopicNames
from inferbus.runtime.waits import retry, to_next_tick

log = logging.getLogger(__name__)

ADMIN_PATIENCE = 10.0
HEARTBEAT_INTERVAL = 1.0
IDLE_AFTER = 3.0
_EARLIEST = fetcher.OffsetResetStrategy.EARLIEST

USED: dict[type, tuple[str, ...]] = {
    AIOKafkaAdminClient: ("_send_request",),
    AIOKafkaClient: ("_topics", "_metadata_max_age_ms"),
    AIOKafkaConsumer: ("_fetcher",),
    AIOKafkaProducer: ("_sender", "_txn_manager", "_message_accumulator", "_serialize"),
    BatchBuilder: ("_builder", "_buffer", "_relative_offset", "_set_producer_state"),
    MessageAccumulator: ("_pop_batch", "_batches", "_cluster", "reenqueue"),
    GroupCoordinator: ("_do_commit_offsets", "generation"),
    TransactionManager: ("increment_sequence_number",),
    conn.AIOKafkaConnection: ("send", "_send_sasl_token", "_loop", "_on_close_cb"),
    fetcher.Fetcher: (
        *("_proc_offset_request", "_prefetch_backoff", "_get_actions_per_node"),
        *("_records", "_fetch_max_wait_ms", "_fetcher_timeout", "_max_partition_fetch_bytes"),
    ),
    fetcher.PartitionRecords: ("_consumer_record", "_records_iterator"),
    sender.AddPartitionsToTxnHandler: ("handle_response",),
    sender.SendProduceReqHandler: ("handle_response", "_batches", "_to_reenqueue"),
    _DefaultRecordBatchPy: ("_buffer",),
}


def check_parts() -> None:
    for owner, names in USED.items():
        set_by_init = vars(owner)["__init__"].__code__.co_names
        for name in names:
            if not hasattr(owner, name) and name not in set_by_init:
                _refuse(f"{owner.__name__}.{name}")


def _refuse(part: str) -> NoReturn:
    raise InferbusError(f"aiokafka {aiokafka.__version__} has no {part}, which inferbus needs; install aiokafka 0.14")


def _using(owner: Any, name: str, **replacements: object) -> Any:
    """Returns a copy of one of aiokafka's functions that sees the replacements in place of its module's names."""
    function = getattr(owner, name, None) or _refuse(f"{owner.__name__}.{name}")
    for missing in replacements.keys() - function.__code__.co_names:
        _refuse(f"{missing} in {owner.__name__}.{name}")
    names = function.__globals__ | replacements
    copy = FunctionType(function.__code__, names, name, function.__defaults__, function.__closure__)
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


check_parts()


# Connections.


class _Connection(conn.AIOKafkaConnection):  # type: ignore[misc]
    """Makes a write to a socket that was just reset a connection error, which aiokafka tries again.

    uvloop raises RuntimeError there, where asyncio raises nothing, and that would end a client's background task.
    """

    connect = _using(
        conn.AIOKafkaConnection,
        "connect",
        asyncio=SimpleNamespace(StreamReader=AnswerReader, StreamWriter=asyncio.StreamWriter),
    )

    def send(self, request: Any, expect_response: bool = True) -> Any:
        with self._writing():
            return super().send(request, expect_response)

    def _send_sasl_token(self, payload: bytes, expect_response: bool = True) -> Any:
        with self._writing():
            return super()._send_sasl_token(payload, expect_response)

    def __del__(self) -> None:
        """A client that is cancelled as it starts drops its connection, which is no error to log."""
        if self.connected() and not self._loop.is_closed():
            self._on_close_cb = None
            self.close()

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except RuntimeError as error:
            if type(error) is not RuntimeError:  # Kafka's own errors derive from it
                raise
            self.close(reason=conn.CloseReason.CONNECTION_BROKEN)
            raise errors.KafkaConnectionError(f"the connection to {self.host}:{self.port} was reset") from error


connect: Callable[..., Any] = _using(conn, "create_conn", AIOKafkaConnection=_Connection)


def _only_about(topics: list[str] | None, *, may_create: bool = True) -> Any:
    """Limits a request for metadata to the topics in use.

    A client that tracks no topic would otherwise read all of the cluster's, at every refresh. So aiokafka's
    `fetch_all_metadata` and `topics` give no topic either; `Admin.list_topics` does.
    """
    return MetadataRequest(topics or [], may_create)


class _Client(AIOKafkaClient):  # type: ignore[misc]
    bootstrap = _using(AIOKafkaClient, "bootstrap", create_conn=connect)
    _get_conn = _using(AIOKafkaClient, "_get_conn", create_conn=connect)
    _metadata_update = _using(AIOKafkaClient, "_metadata_update", MetadataRequest=_only_about)

    @property
    def _metadata_max_age_ms(self) -> float:
        return 1000 * to_next_tick(self._metadata_max_age)

    @_metadata_max_age_ms.setter
    def _metadata_max_age_ms(self, age_ms: float) -> None:
        self._metadata_max_age = age_ms / 1000


class Admin(AIOKafkaAdminClient):  # type: ignore[misc]
    __init__ = _using(AIOKafkaAdminClient, "__init__", AIOKafkaClient=_Client)

    async def _send_request(self, request: Any, node_id: int | None = None) -> Any:
        """Asks again if the broker that was picked is down, or hangs up because a login has expired."""
        question = partial(super()._send_request, request, node_id)
        return await retry(
            question, ADMIN_PATIENCE if node_id is None else 0, lambda error: isinstance(error, NO_CONNECTION)
        )

    async def list_topics(self) -> list[str]:
        return [name for _, name, *_ in (await self._send_request(TopicNames())).topics]

    async def stop(self) -> None:
        await self.close()


async def ask(admin: AIOKafkaAdminClient, request: Any, node_id: int | None = None) -> Any:
    """Sends a request for which the admin client has no fitting method."""
    return await admin._send_request(request, node_id)


# Reading. The broker accepts a header name that is not UTF-8, on which aiokafka raises, and a batch that
# decompresses to any size. Neither may stall a partition or exhaust memory.


class _Records(fetcher.PartitionRecords):  # type: ignore[misc]
    """Spends less on each record. None of our consumers has a deserializer."""

    def __iter__(self) -> Any:
        return self._records_iterator

    def _consumer_record(self, at: TopicPartition, raw: Any) -> Record:
        key, value = raw.key, raw.value
        return Record(
            at[0], at[1], raw.offset, raw.timestamp, raw.timestamp_type, key, value, None,
            -1 if key is None else len(key), -1 if value is None else len(value), raw.headers,
        )  # fmt: skip


class Batches:
    def __init__(self, data: bytes) -> None:
        self._batches = MemoryRecords(data)
        self._data = batches.each_batch(data)
        self.size_in_bytes = self._batches.size_in_bytes
        self.inflated_bytes = 0

    def has_next(self) -> bool:
        return self.inflated_bytes < batches.ENOUGH_BYTES and self._batches.has_next()

    def next_batch(self) -> Any:
        batch, data = self._batches.next_batch(), next(self._data)
        return batch if batch.is_control_batch or batch.producer_id is None else _Batch(batch, data, self)


class _Batch:
    def __init__(self, batch: Any, data: memoryview, fetch: Batches) -> None:
        self._batch = batch
        self._data = data
        self._fetch = fetch

    def __getattr__(self, name: str) -> Any:
        return getattr(self._batch, name)

    def validate_crc(self) -> bool:
        return batches.is_intact(self._data)

    def __iter__(self) -> Iterator[Any]:
        batch, data = self._batch, self._data
        if batches.is_compressed(data):
            plain = batches.decompressed(data)
            self._fetch.inflated_bytes += batches.MAX_INFLATED_BYTES if plain is None else len(plain)
            if plain is None:
                yield from self._stand_ins()
                return
            batch, data = DefaultRecordBatch(plain), memoryview(plain)
        if (may_matter := batches.SIEVE.get()) and not may_matter(bytes(data)):
            return
        try:
            yield from batch
        except (UnicodeDecodeError, errors.CorruptRecordException):
            # Starts again from the top; the fetcher skips the offsets that it has had.
            slow = _DefaultRecordBatchPy(data)
            slow._buffer = batches.ForgivingBytes(data)
            yield from slow

    def _stand_ins(self) -> Iterator[Any]:
        """Yields a stand-in for each record of a refused batch, so that each gets an outcome, though its key and id
        cannot be known.
        """
        first, headers = self._batch.base_offset, [(UNREADABLE, batches.TOO_LARGE_TO_READ.encode())]
        for offset in range(first, first + batches.record_count(self._data)):
            yield _DefaultRecordPy(offset, self._batch.max_timestamp, 0, None, None, headers)


class _Fetcher(fetcher.Fetcher):  # type: ignore[misc]
    _proc_fetch_request = _using(
        fetcher.Fetcher, "_proc_fetch_request", MemoryRecords=Batches, PartitionRecords=_Records
    )

    _fetch_max_wait_ms: int
    _fetcher_timeout: float
    idle_wait = 2.0

    def __init__(self, *arguments: Any, **options: Any) -> None:
        self.log_starts: dict[TopicPartition, int] = {}
        super().__init__(*arguments, **options)
        self._busy_waits, self._busy_at = (self._fetch_max_wait_ms, self._fetcher_timeout), monotonic()

    def _get_actions_per_node(self, assignment: Any) -> Any:
        """With nothing at hand, a fetch is for every partition and any record ends it, so it may as well wait long."""
        if self._records or not all(assignment.state_value(at).has_valid_position for at in assignment.tps):
            self._busy_at = monotonic()
        waits = self._busy_waits  # of a fetch, in ms, and of the task that sends it, in seconds
        if monotonic() > self._busy_at + IDLE_AFTER:
            waits = round(1000 * to_next_tick(self.idle_wait)), self.idle_wait + 1
        self._fetch_max_wait_ms, self._fetcher_timeout = waits
        return super()._get_actions_per_node(assignment)

    async def _proc_offset_request(self, node_id: int, topic_data: Mapping[str, list[tuple[int, int]]]) -> Any:
        """Notes where each log starts, since aiokafka moves there in silence if its position has been deleted."""
        offsets = await super()._proc_offset_request(node_id, topic_data)
        for topic, questions in topic_data.items():
            for at in (TopicPartition(topic, number) for number, when in questions if when == _EARLIEST):
                if at in offsets:
                    self.log_starts[at] = offsets[at][0]
        return offsets


async def _sleep_until_heartbeat(seconds: float) -> None:
    """Keeps to the ticks, unless the heartbeat is due well before the next one."""
    to_tick = to_next_tick(HEARTBEAT_INTERVAL)
    await asyncio.sleep(to_tick if to_tick < 1.1 * seconds else seconds)


class _Coordinator(GroupCoordinator):  # type: ignore[misc]
    _heartbeat_routine = _using(
        GroupCoordinator,
        "_heartbeat_routine",
        asyncio=SimpleNamespace(sleep=_sleep_until_heartbeat, CancelledError=asyncio.CancelledError),
    )

    async def _do_commit_offsets(self, assignment: Any, offsets: Any) -> None:
        """An expelled member has no generation. An empty group would take its commit, and so move back."""
        if self.generation < 0 and self._subscription.partitions_auto_assigned():
            raise errors.UnknownMemberIdError
        await super()._do_commit_offsets(assignment, offsets)


class GuestClient(_Client):
    """Asks about a topic without letting the broker create it."""

    _metadata_update = _using(
        AIOKafkaClient, "_metadata_update", MetadataRequest=partial(_only_about, may_create=False)
    )
    start, stop = _Client.bootstrap, _Client.close


class _FetchingClient(GuestClient):
    """Fetches have a connection of their own, since a broker reads no other request while one waits."""

    def send(self, node_id: int, request: Any, *, group: object = ConnectionGroup.DEFAULT) -> Any:
        return super().send(node_id, request, group="fetches" if isinstance(request, FetchRequest) else group)


class Consumer(AIOKafkaConsumer):  # type: ignore[misc]
    __init__ = _using(AIOKafkaConsumer, "__init__", AIOKafkaClient=_FetchingClient)
    start = _using(AIOKafkaConsumer, "start", Fetcher=_Fetcher, GroupCoordinator=_Coordinator)

    def take_log_starts(self) -> dict[TopicPartition, int]:
        starts: dict[TopicPartition, int] = self._fetcher.log_starts
        self._fetcher.log_starts = {}
        return starts

    def fetch_at_most(self, bytes_a_partition: int) -> None:
        self._fetcher._max_partition_fetch_bytes = bytes_a_partition

    def wait_when_idle(self, seconds: float) -> None:
        self._fetcher.idle_wait = seconds

    def prefetch_promptly(self) -> None:
        """Has the consumer fetch ahead at once.

        aiokafka asks a broker for nothing while records that it gave in the last 100 ms are unread.
        """
        self._fetcher._prefetch_backoff = 0.002


def apply_to_whole_process() -> None:
    """Gives the same care to clients that a framework makes. Only for a service, whose process is all ours."""
    fetcher.MemoryRecords, fetcher.PartitionRecords = Batches, _Records
    conn.AIOKafkaConnection = _Connection


# Writing.

_ALWAYS_FINAL = (InvalidRecordError,)
# While aiokafka tries these again, for up to a request's timeout, it slows every other topic on that broker.
_OF_ONE_TOPIC = errors.UnknownTopicOrPartitionError, errors.NotEnoughReplicasError
_SPOIL_A_TRANSACTION = errors.UnknownTopicOrPartitionError, errors.TopicAuthorizationFailedError
_REFUSALS = {error.errno for error in TOO_LARGE + INVALID}
# The broker has lost track of our numbers, or has seen a later epoch. It has not written the batch.
_OUT_OF_STEP = {
    errors.OutOfOrderSequenceNumber.errno,
    errors.InvalidProducerEpoch.errno,
    errors.UnknownProducerId.errno,
}
_BYTES_FOR_EACH_BATCH = 280  # its topic's name and its partition
_LONG_THROTTLE, _THROTTLE_LOG_INTERVAL = 1.0, 60.0


class _Builder(BatchBuilder):  # type: ignore[misc]
    stamp: Stamp | None = None
    sends = 0  # under that stamp

    def take(self, stamp: Stamp | None) -> None:
        self.stamp, self.sends = stamp, 0
        if self._buffer is not None:
            batches.put_stamp(self._buffer, stamp)
        elif stamp:
            self._set_producer_state(*stamp)


class _Accumulator(MessageAccumulator):  # type: ignore[misc]
    """Numbers the batches, and keeps a request within its size. aiokafka would put all that waits in one."""

    create_builder = _using(MessageAccumulator, "create_builder", BatchBuilder=_Builder)
    numbering: Numbering | None = None
    request_size: int
    fails_fast: bool

    def _pop_batch(self, at: TopicPartition) -> Any:
        batch = super()._pop_batch(at)
        builder = batch._builder
        if self.numbering and not builder.stamp and batch.record_count:
            builder.take(self.numbering.take(at))
        return batch

    def drain_by_nodes(self, *arguments: Any, **options: Any) -> Any:
        # The topic was deleted while the batch waited, and aiokafka would look for its leader until it expires.
        for at in [at for at in self._batches if self.fails_fast and self._cluster.leader_for_partition(at) is None]:
            self._pop_batch(at).failure(errors.UnknownTopicOrPartitionError(at.topic))
        nodes, lacks_leaders = super().drain_by_nodes(*arguments, **options)
        for request in nodes.values():
            size = 0
            for number, (at, batch) in enumerate(list(request.items())):
                size += len(batch.get_data_buffer()) + _BYTES_FOR_EACH_BATCH
                if number and size > self.request_size:
                    self.reenqueue(request.pop(at))
                else:
                    batch._builder.sends += 1
        return nodes, lacks_leaders


class _Produce(sender.SendProduceReqHandler):  # type: ignore[misc]
    _batches: dict[TopicPartition, Any]
    _throttle = 0.0

    async def do(self, node_id: int) -> None:
        await super().do(node_id)
        if self._throttle:  # the broker reads nothing meanwhile, so the next request would time out
            self._sender.note_throttle(self._throttle)
            await asyncio.sleep(self._throttle)

    def handle_response(self, response: Any) -> None:
        self._throttle = response.throttle_time_ms / 1000
        self._batches = dict(self._batches)  # the sender still needs its own
        final: Mapping[int, type[Exception]] = self._sender.final_errors
        for topic, partitions in response.topics:
            for number, code, *_ in partitions:
                at = TopicPartition(topic, number)
                if self._batches[at]._builder.stamp:
                    self._keep_count(at, code)
                if code in final:
                    self._batches.pop(at).failure(final[code](topic))
        super().handle_response(response)

    def _keep_count(self, at: TopicPartition, code: int) -> None:
        batch, numbering = self._batches[at], self._sender._message_accumulator.numbering
        builder = batch._builder
        if not code or (code in _REFUSALS and builder.sends == 1):
            numbering.settle(at, builder.stamp, 0 if code else batch.record_count)
            builder.stamp = None  # which is free for another batch, if this one was refused
        elif code in _OUT_OF_STEP:
            builder.stamp = None
            if not batch.expired():
                self._to_reenqueue.append(self._batches.pop(at))


class _AddPartitions(sender.AddPartitionsToTxnHandler):  # type: ignore[misc]
    def handle_response(self, response: Any) -> Any:
        """Ends the producer if the transaction is refused a topic.

        aiokafka would wait for ever for one that was deleted. For one that is forbidden, it would send the other
        batches outside the transaction, and a broker that is finishing the one before would commit them with that.
        """
        for error in _SPOIL_A_TRANSACTION:
            if topics := {topic for topic, parts in response.errors if any(code == error.errno for _, code in parts)}:
                raise error(topics)
        return super().handle_response(response)


class _Sender(sender.Sender):  # type: ignore[misc]
    _send_produce_req = _using(sender.Sender, "_send_produce_req", SendProduceReqHandler=_Produce)
    _do_add_partitions_to_txn = _using(
        sender.Sender, "_do_add_partitions_to_txn", AddPartitionsToTxnHandler=_AddPartitions
    )
    throttled_until = _quiet_until = 0.0

    def note_throttle(self, seconds: float) -> None:
        now = monotonic()
        self.throttled_until = max(self.throttled_until, now + seconds)
        if seconds >= _LONG_THROTTLE and now >= self._quiet_until:
            self._quiet_until = now + _THROTTLE_LOG_INTERVAL
            log.warning(
                "Kafka holds back writes for %.0fs; raise the producer quota of this user or client id", seconds
            )


class _ProducingClient(GuestClient):
    """One connection to each broker, since each partition has a producer, whose steps come one after another."""

    def ready(self, node_id: int, *, group: object = None) -> Any:
        return super().ready(node_id)

    def send(self, node_id: int, request: Any, *, group: object = None) -> Any:
        return super().send(node_id, request)

    def forget_topics(self, topics: Iterable[str]) -> None:
        self._topics.difference_update(topics)


class Producer(AIOKafkaProducer):  # type: ignore[misc]
    _set_up = _using(
        AIOKafkaProducer, "__init__", AIOKafkaClient=_ProducingClient, Sender=_Sender, MessageAccumulator=_Accumulator
    )
    _serialize = _using(AIOKafkaProducer, "_serialize", MessageSizeTooLargeError=OverRequestLimit)

    def __init__(self, *, fail_fast: bool, shared_request_size: int, **options: Any) -> None:
        self._set_up(**options)
        self.fails_fast = self._message_accumulator.fails_fast = fail_fast
        self.max_batch_bytes: int = options["max_request_size"]
        self._timeout: float = options["request_timeout_ms"] / 1000
        self._message_accumulator.request_size = shared_request_size
        final = _ALWAYS_FINAL + _OF_ONE_TOPIC if fail_fast else _ALWAYS_FINAL
        self._sender.final_errors = {error.errno: error for error in final}

    @property
    def throttle(self) -> float:
        """The seconds for which a quota still holds back writes."""
        return max(0.0, float(self._sender.throttled_until) - monotonic())

    @property
    def patience(self) -> float:
        """The seconds in which a batch that is sent now should have its answer."""
        return 2 * self._timeout + self.throttle

    async def start(self) -> None:
        await super().start()
        if not self._txn_manager:
            try:
                self._message_accumulator.numbering = await retry(self._ask_for_id, 3, _is_passing)
            except errors.KafkaError as error:
                log.info("Kafka gives no producer id (%r), so a write that is tried again may be repeated", error)

    async def _ask_for_id(self) -> Numbering:
        answer = await self.client.send(self.client.get_random_node(), InitProducerIdRequest(None, 0))
        if answer.error_code:
            raise errors.for_code(answer.error_code)
        return Numbering(answer.producer_id, answer.producer_epoch)

    async def stop(self) -> None:
        try:
            await super().stop()
        finally:
            await self.client.close()  # which a failed sender would leave open

    def take_back(self, batch: BatchBuilder, at: TopicPartition) -> None:
        """Takes a refused batch out of the sequence numbers, or the broker would accept no other after it."""
        if self._txn_manager:
            self._txn_manager.increment_sequence_number(at, -batch.record_count())


def _is_passing(error: Exception) -> bool:
    return getattr(error, "retriable", False)


def fill(batch: BatchBuilder, messages: Sequence[Message], now_ms: int) -> int:
    """Appends the messages that fit, and says how many did. The public `append` costs twice as much."""
    append, size = batch._builder.append, 0
    for message in messages:
        if not append(size, now_ms, message.key, message.value, message.headers):
            break
        size += 1
    batch._relative_offset = size
    batch.close()
    return size
