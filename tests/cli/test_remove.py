import json

from inferbus.config import Config
from inferbus.config.own import OWN_TOPICS
from inferbus.config.steps import all_steps
from inferbus.control.belongings import Belongings
from tests.support.stub import rows
from tests.support.waiting import wait_for

EVERYTHING = {
    "queues": {"bulk": {}},
    "flat_rows": True,
    "track_started": True,
    "hooks": {"custom": {"audit": "builtins:id"}},
}


def test_a_name_owns_every_topic_that_it_makes_and_none_of_a_name_that_begins_alike():
    names = "fraud", "fraud.v2", "fraud-eu", "fraud.stage", "fraud.requests", "fraud.hook.audit", "fraud.batch", "frau"
    stages = [{"name": name, "url": "http://model"} for name in ("first", "second")]
    whole = Config(pipelines={name: EVERYTHING | {"stages": stages} for name in names})
    made = {name: {whole.topics(name).own(kind) for kind in ("control", "checkpoints", "chunks")} for name in names}
    groups = {name: {f"inferbus.{name}.replay", whole.topics(name).shadow_group("v3")} for name in names}
    for step in all_steps(whole):
        made[step.model] |= step.own_topics.keys()
        groups[step.model].add(step.group)
    made["fraud"] |= {f"inferbus.fraud.batch.job.run.{kind}" for kind in ("requests", "results", "dead-letter")}
    groups["fraud"].add("inferbus.fraud.batch.job.run")
    existing = set().union(*made.values(), {"inferbus.fraud.scored"})

    for config in (whole, Config()):
        for name in names:
            belongings = Belongings(config, name, existing)
            assert belongings.topics().keys() == made[name] and {*belongings.topics().values()} <= OWN_TOPICS.keys()
            assert {*belongings.groups(set().union(*groups.values()))} == groups[name]


def test_a_topic_that_names_share_belongs_to_neither():
    shared = {"url": "http://model", "topics": {"results": "all", "requests": "asks"}, "group": "both"}
    config = Config(models={"a": shared, "b": shared | {"topics": {"results": "all"}, "source": {"topic": "asks"}}})
    belongings = Belongings(config, "a", {"all", "asks", "inferbus.a.control"})
    assert belongings.topics().keys() - belongings.used_by_others() == {"inferbus.a.control"}
    assert belongings.groups(["both"]) == []


def test_remove_refuses_until_it_is_safe_and_then_leaves_only_what_is_others(bus, stub):
    prefix = bus.env["INFERBUS_KAFKA__PREFIX"] = bus.name
    source, emitted, requests = f"{prefix}.orders", f"{prefix}.fraud.scored", f"{prefix}.fraud.requests"
    plain = {"url": stub.url, "protocol": "v1"}
    fraud = plain | EVERYTHING | {"source": {"topic": source}, "emit": {"topic": emitted}, "delivery": "exactly-once"}
    payloads = {"store": str(bus.folder / "store"), "inline_bytes": 100}
    config = bus.folder / "inferbus.yaml"
    config.write_text(json.dumps({"payloads": payloads, "models": {"fraud": fraud, "fraud.v2": plain}}))
    bus.create(source)
    forwarder = bus.start("forwarder", "fraud", "fraud.v2")
    for name in ("fraud", "fraud.v2"):
        bus.run("send", name, json.dumps(rows("x" * 200)), "--timeout=90s")
    assert "is being served" in bus.run("remove", "fraud", "--yes", status=1).stderr
    assert forwarder.stop() == 0

    config.write_text(json.dumps({"payloads": payloads}))
    bus.send(rows(1), topic=f"{requests}.bulk")
    assert "bulk has 1 request with no outcome" in bus.run("remove", "fraud", "--yes", status=1).stderr
    asked = bus.run("remove", "fraud", "--discard-waiting", status=1, input="")
    assert f"the topic {prefix}.fraud.checkpoints" in asked.stdout and "2 payloads" in asked.stdout
    assert "give --yes" in asked.stderr and bus.exists(requests)
    bus.run("remove", "fraud", "--discard-waiting", "--yes")

    def left():
        groups = [each.group_id for each in bus.admin.list_consumer_groups().result(30).valid]
        names = (*bus.admin.list_topics(timeout=30).topics, *groups)
        return {each.removeprefix(f"{prefix}.") for each in names if each.startswith(prefix)}

    others = {f"fraud.v2{kind}" for kind in ("", ".requests", ".results", ".dead-letter", ".control", ".activity")}
    wait_for(lambda: left() == others | {"orders", "fraud.scored"}, left)
    assert {file.parent.name for file in (bus.folder / "store").glob("*/*/*")} == {"fraud.v2"}
    assert "2 payloads" in bus.run("remove", "fraud.v2", "--yes").stdout
