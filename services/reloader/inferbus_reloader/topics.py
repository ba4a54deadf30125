"""The reloader's topics."""

from inferbus.config import KafkaSettings
from inferbus.kafka.connect import Admin
from inferbus.kafka.fleets import heartbeats_topic, status_topic
from inferbus.kafka.topics import ensure_topics

TABLE = "state"

_COMPACTED = {"cleanup.policy": "compact"}


class FleetTopics:
    def __init__(self, kafka: KafkaSettings) -> None:
        self._kafka = kafka
        self.group = f"{kafka.prefix}.fleets"
        self.discovery = f"{self.group}.discovery"
        self.commands = f"{self.group}.commands"
        self.status = status_topic(kafka)
        self.heartbeats = heartbeats_topic(kafka)
        self.dead_letter = f"{self.group}.dead-letter"
        self.by_fleet = f"{self.group}.by-fleet"
        self.changelog = f"{self.group}-{TABLE}-changelog"  # Faust's name for it

    async def ensure_public(self, admin: Admin) -> None:
        # One partition keeps records in order, with or without keys.
        single = self._kafka.model_copy(update={"partitions": 1})
        names = self.discovery, self.commands, self.dead_letter, self.status
        await ensure_topics(
            admin, single, names, {self.status: _COMPACTED | {"segment.ms": "3600000"}}, must_compact=True
        )

    async def ensure_all(self, admin: Admin) -> None:
        await self.ensure_public(admin)
        await ensure_topics(
            admin, self._kafka, [self.by_fleet, self.changelog], {self.changelog: _COMPACTED}, must_compact=True
        )
