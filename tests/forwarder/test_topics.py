"""Topics that are deleted under a running forwarder."""

import pytest

from tests.support.stub import rows
from tests.support.waiting import wait_for

pytestmark = pytest.mark.parametrize("delivery", ["at-least-once", "exactly-once"])


def test_a_reply_topic_that_is_deleted_delays_nobody(bus, stub, delivery):
    replies = bus.topic("replies.client")
    bus.create(replies)
    bus.send(rows("first"), "first", headers={"inferbus-reply-to": replies})
    bus.forwarder(stub.url, delivery=delivery)
    bus.watch(replies).wait(1)
    bus.delete(replies)
    bus.send(rows("orphan"), "orphan", headers={"inferbus-reply-to": replies})
    bus.send(rows("bystander"), "bystander")

    # A write that waited for the topic would take a request's timeout, which is 15 s.
    assert bus.results.by_id(2, timeout=12).keys() == {"orphan", "bystander"}


def test_topics_of_ours_that_vanish_are_created_again(bus, stub, delivery):
    bus.send_all({"good": rows(1), "bad": b"broken"})
    forwarder = bus.forwarder(stub.url, delivery=delivery, hooks__request_log=bus.topic("log"))
    wait_for(lambda: bus.committed()[0] == 2)
    vanished = [bus.topic(kind) for kind in ("results", "dead-letter", "log")]
    bus.delete(*vanished)
    bus.send_all({"good-2": rows(2), "bad-2": b"broken"})

    for topic in vanished:
        forwarder.wait_for_log(f"the topic {topic} had vanished")
    assert bus.results.by_id(2).keys() == bus.watch(bus.topic("log")).by_id(2).keys() == {"good-2", "bad-2"}
    assert [record.id for record in bus.dead_letters.wait(1)] == ["bad-2"]

    bus.delete(bus.requests)
    forwarder.wait_for_log(f"the topic {bus.requests} had vanished")
    bus.send(rows(3), "anew")
    assert bus.results.by_id(3)["anew"]["status"] == "ok"
