"""The Faust app. Agents are serial and short: they record what came, and the reconciler does the slow work.

    discovery, commands ─▶ by-fleet ─▶ state table ─▶ reconciler ─▶ status
                               ▲                          │
                               └───────── trials ─────────┘

Producers need not key their records, so they are keyed by fleet here. That gives a fleet one owner.
"""

import asyncio
import codecs
import logging
from collections.abc import Iterator
from typing import Any, TypeVar

import faust
import faust.auth
import msgspec
from faust.exceptions import ProducerSendError
from msgspec.structs import replace

from inferbus.config import Config, KafkaSettings
from inferbus.kafka import private
from inferbus.kafka.connect import SHARED_REQUEST_BYTES
from inferbus.kafka.errors import KafkaError
from inferbus.kafka.records import position_of
from inferbus.kafka.security.options import security_options
from inferbus.telemetry import metrics
from inferbus.transport.allowed import refusal
from inferbus_reloader.desired import Trial, after_command, after_event, after_trial
from inferbus_reloader.heartbeats import Heartbeats
from inferbus_reloader.reconciler import Reconciler
from inferbus_reloader.topics import TABLE, FleetTopics
from inferbus_schemas import headers as h
from inferbus_schemas.fleets import Command, DiscoveryEvent, Fleet, Replica
from inferbus_schemas.result import ErrorCode

log = logging.getLogger(__name__)

T = TypeVar("T")

_encode = msgspec.json.encode


class _Change(msgspec.Struct, omit_defaults=True):
    """A record of the by-fleet topic, which holds one of these."""

    event: DiscoveryEvent | None = None
    command: Command | None = None
    trial: Trial | None = None


class _Stored(msgspec.Struct):
    partition: int
    fleet: Fleet


class Reloader:
    def __init__(self, config: Config, tasks: asyncio.TaskGroup, data_dir: str) -> None:
        kafka, self._topics, self._settings = config.kafka, FleetTopics(config.kafka), config.reloader
        self.heartbeats = Heartbeats(kafka)
        self.reconciler = Reconciler(config.reloader, tasks, self._publish, self.heartbeats)
        private.apply_to_whole_process()  # Faust makes its own clients
        self.app: Any = faust.App(
            self._topics.group,
            broker=[f"kafka://{broker}" for broker in kafka.servers.split(",")],
            broker_credentials=_credentials(kafka),
            broker_client_id=kafka.client_id,
            broker_request_timeout=max(90, kafka.request_timeout),
            producer_max_request_size=min(kafka.max_request_bytes or SHARED_REQUEST_BYTES, SHARED_REQUEST_BYTES),
            store="memory://",
            datadir=data_dir,
            web_enabled=False,
            topic_allow_declare=False,
            topic_disable_leader=True,
            table_standby_replicas=0,
            consumer_auto_offset_reset="earliest",
            broker_commit_interval=kafka.commit_interval,
            broker_session_timeout=kafka.session_timeout,
            broker_heartbeat_interval=min(1, kafka.session_timeout / 3),
        )
        self._table = self.app.Table(TABLE, partitions=kafka.partitions)
        for topic, agent in (
            (self._topics.discovery, self._take_events),
            (self._topics.commands, self._take_commands),
            (self._topics.by_fleet, self._apply_changes),
        ):
            self.app.agent(
                self.app.topic(topic, allow_empty=True, key_serializer="raw", value_serializer="raw"), name=topic
            )(agent)
        self.app.on_partitions_revoked.connect(self._on_revoked)
        self.app.on_rebalance_complete.connect(self._on_recovered)

    async def _take_events(self, stream: Any) -> None:
        async for record in stream.events():
            if event := await self._parse(record.message, DiscoveryEvent):
                await self._send(self._topics.by_fleet, event.fleet, _Change(event=event))

    async def _take_commands(self, stream: Any) -> None:
        async for record in stream.events():
            if command := await self._parse(record.message, Command):
                await self._send(self._topics.by_fleet, command.fleet, _Change(command=command))

    async def _apply_changes(self, stream: Any) -> None:
        async for record in stream.events():
            change, name = await self._parse(record.message, _Change), h.as_text(record.message.key or b"")
            if not change:
                continue
            before = msgspec.convert(self._table[name], _Stored).fleet if name in self._table else Fleet(name)
            fleet = replace(before, server=self._settings.server_of(name))
            fleet = after_event(fleet, change.event) if change.event else fleet
            fleet = after_command(fleet, change.command) if change.command else fleet
            fleet = after_trial(fleet, change.trial) if change.trial else fleet
            if fleet != before:
                self._table[name] = msgspec.to_builtins(_Stored(record.message.partition, fleet))
                await self.app.producer.flush()  # stored before it is acted on or announced
                self.reconciler.update(fleet)
            for address in set(before.replicas) - set(fleet.replicas):
                await self._send(self._topics.status, f"{name} {address}", None)
            if fleet != before or change.command:
                await self._send(self._topics.status, name, fleet)

    async def _parse(self, message: Any, kind: type[T]) -> T | None:
        try:
            parsed = msgspec.json.decode((message.value or b"").removeprefix(codecs.BOM_UTF8), type=kind)
            # Any address may go down, or one that was allowed before could never leave its fleet.
            if (
                isinstance(parsed, DiscoveryEvent)
                and parsed.state == "up"
                and (why := refusal(self._settings.allow_addresses, parsed.address))
            ):
                raise ValueError(why)
        except (ValueError, RecursionError) as error:
            log.warning("%s is malformed, and goes to %s: %s", position_of(message), self._topics.dead_letter, error)
            metrics.MALFORMED.labels(message.topic).inc()
            headers = {
                h.ERROR_CODE: ErrorCode.INVALID_REQUEST,
                h.ERROR_MESSAGE: str(error)[:500],
                h.SOURCE: position_of(message),
            }
            value = (message.value or b"")[:500_000]
            await self._write(self._topics.dead_letter, None, value, [(k, v.encode()) for k, v in headers.items()])
            return None
        return parsed

    async def _publish(self, news: Replica | Trial) -> None:
        if isinstance(news, Trial):
            await self._send(self._topics.by_fleet, news.fleet, _Change(trial=news))
        else:
            await self._send(self._topics.status, f"{news.fleet} {news.address}", news)

    async def _send(self, topic: str, key: str, value: object) -> None:
        await self._write(topic, key.encode(), None if value is None else _encode(value), [])

    async def _write(self, topic: str, key: bytes | None, value: bytes | None, headers: h.Headers) -> None:
        """Writes a record. It never raises for Kafka's sake: Faust would skip the record that is being handled."""
        while True:
            try:
                await self.app.producer.send_and_wait(topic, key, value, None, None, headers)
                return
            except (KafkaError, ProducerSendError) as error:
                log.warning("cannot write to %s (%s); trying again", topic, error)
                await asyncio.sleep(1)

    async def _on_revoked(self, *_: object, **__: object) -> None:
        await self.reconciler.suspend()

    async def _on_recovered(self, *_: object, **__: object) -> None:
        await self.reconciler.suspend()
        owned = list(self._owned())
        log.info("state recovered; this reloader owns: %s", ", ".join(fleet.name for fleet in owned) or "no fleet")
        self.reconciler.resume(owned)

    def _owned(self) -> Iterator[Fleet]:
        mine = {at.partition for at in self.app.assignor.assigned_actives() if at.topic == self._topics.by_fleet}
        for value in list(self._table.values()):
            if (stored := msgspec.convert(value, _Stored)).partition in mine:
                yield stored.fleet


def _credentials(kafka: KafkaSettings) -> Any:
    options = security_options(kafka)
    tls = options.get("ssl_context")
    if tokens := options.get("sasl_oauth_token_provider"):
        return faust.auth.OAuthCredentials(oauth_cb=tokens, ssl_context=tls)
    if password := options.get("sasl_plain_password"):
        sasl = kafka.sasl
        return faust.auth.SASLCredentials(
            username=sasl.username, password=password, ssl_context=tls, mechanism=sasl.mechanism
        )
    return tls and faust.auth.SSLCredentials(tls)
