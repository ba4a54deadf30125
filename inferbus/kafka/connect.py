"""Opens aiokafka's clients with the settings that the promises need, and with deadlines."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from typing import Any, NamedTuple, TypeVar

from inferbus.config import KafkaSettings
from inferbus.errors import NoKafka
from inferbus.kafka.assignor import sticky_assignor
from inferbus.kafka.errors import NO_BROKER, NO_CONNECTION, NO_COORDINATOR
from inferbus.kafka.private import HEARTBEAT_INTERVAL, GuestClient
from inferbus.kafka.private import Admin as Admin
from inferbus.kafka.private import Consumer as Consumer
from inferbus.kafka.private import Producer as Producer
from inferbus.kafka.security.options import diagnose, security_options
from inferbus.runtime.waits import retry

log = logging.getLogger(__name__)

T = TypeVar("T")

BATCH_BYTES = 512 * 2**10
CLOSE_TIMEOUT = 1.0
MAX_REQUEST_BYTES = 100 * 10**6  # under Kafka's default; a topic's own limit is usually lower
SHARED_REQUEST_BYTES = 10**6  # of a request with several batches; every managed Kafka takes that
_ENVELOPE_BYTES = 2048  # what a request holds beside one record's key, value and headers

_CLOSING: set[asyncio.Future[None]] = set()


class Clients(NamedTuple):
    """The connections of one member of a consumer group."""

    admin: Admin
    consumer: Consumer
    producer: Producer


@asynccontextmanager
async def open_clients(kafka: KafkaSettings, group: str) -> AsyncIterator[Clients]:
    async with open_admin(kafka) as admin, open_consumer(kafka, group) as consumer, open_producer(kafka) as producer:
        yield Clients(admin, consumer, producer)


async def at_start(kafka: KafkaSettings, step: Callable[[], Awaitable[T]]) -> T:
    """Takes a step of a service's start, and again for `connect_timeout` if a broker has gone away meanwhile."""
    return await retry(step, kafka.connect_timeout, lambda error: isinstance(error, (*NO_BROKER, *NO_COORDINATOR)))


def open_admin(kafka: KafkaSettings) -> AbstractAsyncContextManager[Admin]:
    return _opened(kafka, Admin, metadata_max_age_ms=60_000)  # it tracks no topic, and asks anew if a broker fails


def open_client(kafka: KafkaSettings) -> AbstractAsyncContextManager[GuestClient]:
    return _opened(kafka, GuestClient)


def open_producer(
    kafka: KafkaSettings,
    transactional_id: str | None = None,
    *,
    security: dict[str, Any] | None = None,
    fail_fast: bool = False,
) -> AbstractAsyncContextManager[Producer]:
    """Opens a producer.

    With `fail_fast`, a write that its topic cannot take now fails at once, for the caller to try again.
    """
    room = (kafka.max_request_bytes or MAX_REQUEST_BYTES) - _ENVELOPE_BYTES
    return _opened(
        kafka,
        Producer,
        security,
        fail_fast=fail_fast,
        acks="all",
        transactional_id=transactional_id,
        max_batch_size=min(room, BATCH_BYTES),
        max_request_size=room,
        shared_request_size=min(room, SHARED_REQUEST_BYTES),
        compression_type=None if kafka.compression == "none" else kafka.compression,
        retry_backoff_ms=20 if transactional_id else 100,  # the next transaction waits for the last one's markers
    )


def open_consumer(
    kafka: KafkaSettings, group: str | None = None, *, wait_ms: int = 100
) -> AbstractAsyncContextManager[Consumer]:
    """`wait_ms` is how long a fetch waits on idle partitions, which holds up the next fetch of a busy one."""
    session_ms = int(kafka.session_timeout * 1000)
    return _opened(
        kafka,
        Consumer,
        group_id=group,
        partition_assignment_strategy=[sticky_assignor()],
        enable_auto_commit=False,
        auto_offset_reset="earliest",
        isolation_level="read_committed",
        session_timeout_ms=session_ms,
        heartbeat_interval_ms=min(int(HEARTBEAT_INTERVAL * 1000), session_ms // 3),
        rebalance_timeout_ms=session_ms + 20_000,
        request_timeout_ms=max(session_ms + 25_000, int(kafka.request_timeout * 1000)),  # a join waits for a rebalance
        fetch_max_bytes=8 * 2**20,
        fetch_max_wait_ms=wait_ms,
    )


@asynccontextmanager
async def _opened(
    kafka: KafkaSettings, factory: Callable[..., Any], security: dict[str, Any] | None = None, **options: Any
) -> AsyncIterator[Any]:
    common = {
        "bootstrap_servers": kafka.servers,
        "client_id": kafka.client_id,
        "request_timeout_ms": int(kafka.request_timeout * 1000),
        "connections_max_idle_ms": 180_000,  # Azure drops a connection in silence after 240 s
        "metadata_max_age_ms": 10_000,  # how soon added partitions are noticed
    }
    security = security or security_options(kafka)
    client = factory(**common | security | options)
    try:
        await _start(client, kafka, security)
        yield client
    finally:
        await _close(client)


async def _start(client: Any, kafka: KafkaSettings, security: dict[str, Any]) -> None:
    diagnosis = None
    with suppress(TimeoutError):
        async with asyncio.timeout(kafka.connect_timeout):
            if "sasl_oauth_token_provider" in security:  # `start` succeeds with a token that is refused
                diagnosis = await diagnose(kafka, security)
            while not (diagnosis and diagnosis.final):
                with suppress(*NO_CONNECTION):
                    await client.start()
                    return
                diagnosis = await diagnose(kafka, security)
                await asyncio.sleep(0.25)
    raise NoKafka(
        diagnosis.message
        if diagnosis
        else f"no Kafka broker answered at {kafka.servers} within {kafka.connect_timeout:g}s; "
        "set --bootstrap or INFERBUS_BOOTSTRAP, or start one with `inferbus kafka` or `inferbus up`"
    )


async def _close(client: Any) -> None:
    # With no broker, closing hangs and ignores being cancelled. It is left to finish when one is back.
    closing = asyncio.ensure_future(client.stop())
    _CLOSING.add(closing)
    closing.add_done_callback(_closed)
    await asyncio.wait([closing], timeout=CLOSE_TIMEOUT)


def _closed(closing: asyncio.Future[None]) -> None:
    _CLOSING.discard(closing)
    if not closing.cancelled() and (error := closing.exception()):
        log.debug("closing a Kafka client failed: %r", error)
