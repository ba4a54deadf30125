"""Plays the rest of the company: Kafka, a schema registry, the ticket system, and the readers of two topics."""

import json
import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

from confluent_kafka import Consumer, Message, Producer
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.serialization import MessageField, SerializationContext

from inferbus.local.broker import EmbeddedKafka
from inferbus.local.registry import EmbeddedRegistry
from inferbus.runtime.processes import Children

HERE = Path(__file__).parent
BY_TOPIC = {"subject.name.strategy.type": "TOPIC"}
TICKETS = [
    ("acme", "open", "I was charged twice for last month, please refund one payment."),
    ("globex", "open", "Our production site is completely down, every API call fails!"),
    ("initech", "closed", "Thanks, that fixed it."),
    ("hooli", "open", "How do I change the password on my profile?"),
    ("umbrella", "open", "Someone broke into my account and locked me out."),
]


def publish_tickets(bootstrap: str, registry: SchemaRegistryClient) -> None:
    serialize = AvroSerializer(registry, (HERE / "ticket.avsc").read_text(), conf=BY_TOPIC)
    producer = Producer({"bootstrap.servers": bootstrap, "log_level": 0})
    for number, (customer, state, text) in enumerate(TICKETS, start=1):
        ticket = {"id": number, "customer": customer, "opened": datetime.now(UTC), "state": state, "text": text}
        producer.produce(
            "support.tickets", serialize(ticket, SerializationContext("support.tickets", MessageField.VALUE))
        )
    producer.flush()


def read(bootstrap: str, topic: str, count: int, check: Callable[[], None]) -> Iterator[Message]:
    settings = {"group.id": topic, "auto.offset.reset": "earliest", "topic.metadata.refresh.interval.ms": 500}
    with closing(Consumer({"bootstrap.servers": bootstrap, "log_level": 0, **settings})) as consumer:
        consumer.subscribe([topic])
        while count:
            check()
            if (message := consumer.poll(0.2)) and not message.error():
                count -= 1
                yield message


def main() -> None:
    print("Starting Kafka, a schema registry and a forwarder…", file=sys.stderr)
    with (
        tempfile.TemporaryDirectory() as folder,
        EmbeddedKafka(Path(folder)) as kafka,
        EmbeddedRegistry(Path(folder), kafka.bootstrap) as running,
        Children(grace=10) as children,
    ):
        registry = SchemaRegistryClient({"url": running.url})
        publish_tickets(kafka.bootstrap, registry)
        places = {"INFERBUS_BOOTSTRAP": kafka.bootstrap, "REGISTRY": running.url}
        children.start_inferbus("the forwarder", "forwarder", "triage", cwd=HERE, env=os.environ | places)

        still_open = sum(state == "open" for _, state, _ in TICKETS)
        scored = [
            json.loads(each.value()) for each in read(kafka.bootstrap, "support.scored", still_open, children.check)
        ]
        print("\nsupport.scored, in JSON:")
        for ticket in sorted(scored, key=lambda each: each["id"]):
            print(
                f"  {ticket['id']}  {ticket['triage']['team']:9} {ticket['triage']['urgency']:5.2f}  {ticket['text']}"
            )

        print("\nsupport.urgent, in Avro:")
        deserialize, urgent = (
            AvroDeserializer(registry, conf=BY_TOPIC),
            sum(each["triage"]["urgent"] for each in scored),
        )
        for each in read(kafka.bootstrap, "support.urgent", urgent, children.check):
            alert = deserialize(each.value(), SerializationContext("support.urgent", MessageField.VALUE))
            print(f"  {each.key().decode():9} ticket {alert['ticket']} of {alert['opened']:%X}, for {alert['team']}")
        print()


if __name__ == "__main__":
    main()
