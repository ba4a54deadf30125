"""Opens aiokafka's clients with the settings that the promises need, and with deadlines."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from typing import Any, NamedTuple

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.errors import KafkaConnectionError, KafkaError

from inferbus.config import KafkaSettings
from inferbus.errors import InferbusError
from inferbus.kafka import lenient

log = logging.getLogger(__name__)

BATCH_BYTES = 512 * 2**10
REQUEST_TIMEOUT = 15.0
CLOSE_TIMEOUT = 1.0


class Clients(NamedTuple):
    """The connections of one member of a consumer group."""

    admin: AIOKafkaAdminClient
    consumer: AIOKafkaConsumer
    producer: AIOKafkaProducer
    group: str


@asynccontextmanager
async def open_clients(kafka: KafkaSettings, group: str) -> AsyncIterator[Clients]:
    async with open_admin(kafka) as admin, open_consumer(kafka, group) as consumer, open_producer(kafka) as producer:
        yield Clients(admin, consumer, producer, group)


def open_admin(kafka: KafkaSettings) -> AbstractAsyncContextManager[AIOKafkaAdminClient]:
    return _opened(kafka, AIOKafkaAdminClient)


def open_producer(kafka: KafkaSettings) -> AbstractAsyncContextManager[AIOKafkaProducer]:
    # Not idempotent: after one refused batch, aiokafka's sequence numbers never recover. Order still
    # holds, since a partition has one batch in flight. A retry may repeat a record, with its id.
    return _opened(
        kafka,
        AIOKafkaProducer,
        acks="all",
        max_batch_size=BATCH_BYTES,
        max_request_size=100 * 10**6,  # the topic's own limit decides
        compression_type=None if kafka.compression == "none" else kafka.compression,
    )


def open_consumer(kafka: KafkaSettings, group: str | None = None) -> AbstractAsyncContextManager[AIOKafkaConsumer]:
    lenient.install()
    session_ms = int(kafka.session_timeout * 1000)
    return _opened(
        kafka,
        AIOKafkaConsumer,
        group_id=group,
        enable_auto_commit=False,
        auto_offset_reset="earliest",
        isolation_level="read_committed",
        session_timeout_ms=session_ms,
        heartbeat_interval_ms=min(1000, session_ms // 3),
        rebalance_timeout_ms=session_ms + 20_000,
        request_timeout_ms=session_ms + 25_000,  # a join waits for the whole rebalance
        fetch_max_bytes=8 * 2**20,
        fetch_max_wait_ms=100,  # a wait on idle partitions holds up the next fetch of a busy one
    )


@asynccontextmanager
async def _opened(kafka: KafkaSettings, factory: Callable[..., Any], **options: Any) -> AsyncIterator[Any]:
    common = {
        "bootstrap_servers": kafka.servers,
        "client_id": "inferbus",
        "request_timeout_ms": int(REQUEST_TIMEOUT * 1000),
        "metadata_max_age_ms": 10_000,  # how soon added partitions are noticed
    }
    client = factory(**common | options)
    try:
        await _start(client, kafka)
        yield client
    finally:
        await _close(client)


async def _start(client: Any, kafka: KafkaSettings) -> None:
    try:
        async with asyncio.timeout(kafka.connect_timeout):
            while True:
                with suppress(KafkaConnectionError):
                    await client.start()
                    return
                await asyncio.sleep(0.25)
    except TimeoutError:
        raise InferbusError(
            f"no Kafka broker answered at {kafka.servers} within {kafka.connect_timeout:g}s; "
            "set --bootstrap or INFERBUS_BOOTSTRAP, or start one with `inferbus kafka`"
        ) from None


async def _close(client: Any) -> None:
    # In a task of its own: with no broker, closing can hang and ignores being cancelled.
    closing = asyncio.ensure_future(client.close() if isinstance(client, AIOKafkaAdminClient) else client.stop())
    await asyncio.wait([closing], timeout=CLOSE_TIMEOUT)
    if not closing.done():
        closing.cancel()
    elif not closing.cancelled() and isinstance(error := closing.exception(), KafkaError):
        log.debug("closing a Kafka client failed: %s", error)
