"""Many reply topics, and a missing one, on a broker that creates any topic that a client asks about."""

from collections import Counter

import pytest
from confluent_kafka.admin import NewTopic

from inferbus.local.broker import EmbeddedKafka
from tests.support.bus import Bus
from tests.support.stub import rows


@pytest.mark.slow
def test_600_reply_topics_get_their_outcomes_and_no_missing_topic_is_created(stub, tmp_path):
    properties = {"auto.create.topics.enable": "true"}
    with EmbeddedKafka(tmp_path / "kafka", properties=properties) as kafka, Bus(kafka.bootstrap, "m", tmp_path) as bus:
        topics, missing = [bus.topic(f"replies.{n}") for n in range(600)], bus.topic("replies.missing")
        for answer in bus.admin.create_topics([NewTopic(topic, 1) for topic in topics], operation_timeout=90).values():
            answer.result()
        for n in range(3000):
            bus.queue(rows(n), n, headers={"inferbus-reply-to": topics[n % 600]})
        bus.send(rows(0), "orphan", headers={"inferbus-reply-to": missing})
        forwarder = bus.forwarder(stub.url, max_batch=64)
        forwarder.wait_metric("inferbus_outcomes_total", 3001)

        assert Counter(record.id for record in bus.results.to_the_end()) == {"orphan": 1}
        assert len(bus.watch(topics[-1]).to_the_end()) == 5

        waiting = bus.start("forwarder", "events", f"--url={stub.url}", "--set=source.topic=orders")
        waiting.wait_for_log("orders")
        assert not {missing, "orders"} & bus.admin.list_topics(timeout=30).topics.keys()
        kafka.kill()
