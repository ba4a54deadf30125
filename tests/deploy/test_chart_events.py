"""The charts' part in sources, emits, functions and a pipeline's hooks."""

import json

import pytest
from confluent_kafka import Consumer, TopicPartition

from inferbus.backends.table.source import TABLE_CONFIG
from inferbus.config.forwarder import CALLBACK
from inferbus.config.steps import CHECKPOINTS_CONFIG, all_steps, stage_step
from inferbus.config.topics import waiting_part
from inferbus.control.retention import settings_for
from inferbus.hooks.callback import CallbackHook
from inferbus.worker.hooks import parts_of_hook
from tests.deploy.rendering import config_in, helm, made, of_kind, render, start_pods, triggers, watched
from tests.support.chat import TEAM, asked, says
from tests.support.kubernetes import pods
from tests.support.stub import rows
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slow

BOTH = pytest.mark.parametrize("chart", ["forwarder", "stage"])
NAMES = {"forwarder": ("models", "triage"), "stage": ("pipelines", "review")}


def setting(chart, **settings):
    """Values that change the model or pipeline of the chart's example with events."""
    section, name = NAMES[chart]
    return {"config": {section: {name: settings}}}


@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize("allowed", [[], ["http://*.example.com"]])
def test_keda_watches_the_source_for_the_first_stage_and_the_hooks_for_the_last(count, allowed, tmp_path):
    stages = [{"name": f"s{index}", "url": "http://model"} for index in range(count)]
    hooks = {"custom": {"audit": "a:b"}, "request_log": "log", "callback": {"url": "http://a.example.com"}}
    pipeline = {"stages": stages, "group": "own", "source": {"topic": 1000000}, "hooks": hooks}
    config = {"pipelines": {"review": pipeline | {"allow": {"callbacks": allowed}}}}
    manifests = render("stage", "simple", {"config": config, "keda": {"enabled": True}})

    config = config_in(manifests, tmp_path)
    topics, callback = config.topics("review"), CallbackHook(config, "review")
    steps = [stage_step(config, "review", index) for index in range(count)]
    wanted = [
        {(topic, step.group) for topic in (step.reads, step.source and step.source.topic) if topic} for step in steps
    ]
    for name in topics.hook_names:
        sets_aside = callback.has_several_hosts and name == CALLBACK
        engines = parts_of_hook(config, "review", name, callback, keeps=True, sets_aside=sets_aside)
        wanted[-1] |= {(topic, each.group) for each in engines for topic in each.inputs}
    assert [watched([scaled]) for scaled in of_kind(manifests, "ScaledObject")] == wanted


def test_a_group_given_to_keda_for_the_last_stage_is_also_the_stem_of_its_hooks(tmp_path):
    manifests = render(
        "stage", "events", {"stages": {"rank": {"keda": {"metadata": {"consumerGroup": "own.stage.rank"}}}}}
    )

    topics = config_in(render("stage", "events", setting("stage", group="own")), tmp_path).topics("review")
    assert watched(of_kind(manifests, "ScaledObject")[1:]) == {topics.of_stage("rank"), topics.of_hook(CALLBACK)}


@BOTH
@pytest.mark.parametrize(
    ("start", "policy", "activation"),
    [("earliest", "earliest", "50"), ("latest", "latest", "0"), ("2026-01-31T09:00:00Z", "latest", "0")],
)
def test_a_source_with_no_commit_starts_a_pod_whatever_the_metadata(chart, start, policy, activation, tmp_path):
    metadata = {"scaleToZeroOnInvalidOffset": True, "activationLagThreshold": 50, "partitionLimitation": "0"}
    keda = {"metadata": metadata | {"tls": "enable"}}
    manifests = render(chart, "events", setting(chart, source={"start": start}) | {"keda": keda})

    first = next(all_steps(config_in(manifests, tmp_path)))
    (trigger,) = [each for each in triggers(manifests) if each["topic"] == first.source.topic]
    assert (trigger["offsetResetPolicy"], trigger["activationLagThreshold"]) == (policy, activation)
    assert (trigger["consumerGroup"], trigger["tls"]) == (first.group, "enable")
    assert trigger["scaleToZeroOnInvalidOffset"] == "false" and "partitionLimitation" not in trigger


@BOTH
def test_a_source_that_keda_cannot_name_is_refused(chart):
    changes = setting(chart, source={"topic": "${TOPIC}"})

    assert "write source.topic in plain text" in helm("template demo", chart, "events", changes).stderr
    assert render(chart, "events", changes | {"keda": {"enabled": False}})


@BOTH
@pytest.mark.parametrize(
    "emit", [{"topic": "one", "status": "ok"}, [{"topic": name} for name in ("A_b", 2000000, "A_b")]]
)
def test_strimzi_makes_what_is_written_and_not_the_source(chart, emit, tmp_path):
    hooks = {"custom": {"audit": "a:b"}, "request_log": "log"}
    own = {"emit": emit, "source": {"table": False}, "track_started": True, "allow": {"callbacks": ["http://a"]}}
    settings = setting(chart, hooks=hooks, **own)
    manifests = render(chart, "events", settings)

    config = config_in(manifests, tmp_path)
    first, topics = next(all_steps(config)), config.topics(NAMES[chart][1])
    optional = {topics.control, topics.replayed, topics.hook(waiting_part(CALLBACK))}
    assert made(manifests) == {*first.writes, *optional, *map(topics.hook_dead_letter, topics.hook_names)}
    assert made(manifests) >= {*topics.emits, topics.started} and topics.source not in made(manifests)
    specs = [each["spec"] for each in of_kind(manifests, "KafkaTopic")]
    assert len(specs) == len(made(manifests))
    configs = {spec["topicName"]: {name: str(value) for name, value in spec["config"].items()} for spec in specs}
    assert {topic: configs[topic] for topic in first.writes} == first.topic_configs


@BOTH
def test_strimzi_makes_the_topic_for_copies_of_commits_only_with_exactly_once(chart):
    topic, exact = f"inferbus.{NAMES[chart][1]}.checkpoints", {"delivery": "exactly-once"}
    own = {"stages": [{"name": "embed", "url": "http://embed"} | exact]} if chart == "stage" else exact
    specs = [each["spec"] for each in of_kind(render(chart, "events", setting(chart, **own)), "KafkaTopic")]
    (spec,) = [each for each in specs if each["topicName"] == topic]
    given = spec["config"] | {"partitions": spec["partitions"]}

    assert {name: str(value) for name, value in given.items()} == CHECKPOINTS_CONFIG
    at_least_once = {"stages": [{"name": "embed", "url": "http://embed"}]} if chart == "stage" else {}
    settings = setting(chart, **at_least_once or {"delivery": "at-least-once"})
    assert topic not in made(render(chart, "events", settings))


@BOTH
@pytest.mark.parametrize("source", [{"table": True}, {"envelope": "debezium"}, {}])
def test_strimzi_compacts_what_a_table_emits_and_leaves_the_service_a_source_that_does_not_say(chart, source):
    manifests = render(chart, "events", setting(chart, source=source, emit=[{"topic": "out"}]))
    configs = [
        each["spec"]["config"] for each in of_kind(manifests, "KafkaTopic") if each["spec"]["topicName"] == "out"
    ]
    assert [{name: str(value) for name, value in each.items()} for each in configs] == (
        [TABLE_CONFIG] if source else []
    )


@BOTH
def test_strimzi_makes_neither_a_source_that_is_also_written_nor_a_topic_named_by_a_variable(chart):
    emit = [{"topic": "theirs"}, {"topic": "${OUT}"}]
    settings = setting(chart, source={"topic": "theirs", "table": False}, emit=emit, hooks={"request_log": "theirs"})

    assert not made(render(chart, "events", settings)) & {"theirs", "${OUT}"}


@BOTH
def test_keda_and_strimzi_know_every_queue_and_the_shadow_s_topic(chart, tmp_path):
    shadowed = {"variants": {"v3": {"url": "http://v3", "shadow": "10%"}}}
    stages = [{"name": "embed", "url": "http://embed"}, {"name": "rank", "url": "http://rank"} | shadowed]
    own = {"stages": stages} if chart == "stage" else shadowed
    queues = {"bulk": {"priority": -1}, "default": {"weight": 2}}
    manifests = render(
        chart, "events", setting(chart, queues=queues, source={"topic": "theirs", "table": False}, **own)
    )

    config = config_in(manifests, tmp_path)
    read = {(topic, step.group) for step in all_steps(config) for topic in step.inputs}
    assert {
        (each["topic"], each["consumerGroup"]) for each in triggers(manifests) if ".hook." not in each["topic"]
    } == read
    wanted = {topic for step in all_steps(config) for topic in step.own_topics}
    assert made(manifests) >= wanted | {config.topics(NAMES[chart][1]).shadow}


def test_strimzi_is_given_the_retention_of_a_names_own_topics_only():
    model = {"url": "http://m", "retention": "3d", "emit": {"topic": "out"}, "hooks": {"request_log": "log"}}
    values = {"name": "m", "config": {"models": {"m": model}}, "strimzi": {"enabled": True}}
    topics = [each["spec"] for each in of_kind(render("forwarder", "simple", values), "KafkaTopic")]
    wanted = settings_for(3 * 86400, "requests", {})
    bounded = {each["topicName"].rpartition(".")[2] for each in topics if each["config"].items() >= wanted.items()}
    assert bounded == {"requests", "results", "dead-letter"}


@pytest.mark.parametrize("chart", ["forwarder", "stage", "gateway"])
def test_with_reload_only_a_change_that_needs_a_restart_replaces_the_pods(chart):
    def pod(**values):
        return next(iter(pods(render(chart, "simple", {"reload": True} | values))))

    first, no_watch = pod(), {"name": "INFERBUS_WATCH", "value": "false"}
    assert pod(config={"log": {"level": "debug"}}, files={"a.avsc": "{}"}) == first
    assert pod(config={"kafka": {"prefix": "other"}}) != first != pod(files={"mine.py": ""})
    assert no_watch not in first["spec"]["containers"][0]["env"]
    assert no_watch in pod(reload=False)["spec"]["containers"][0]["env"]


@pytest.mark.parametrize("chart", ["forwarder", "stage", "batch", "reloader"])
def test_files_arrive_unchanged_and_a_change_replaces_the_pods(chart):
    files = {"urgent.avsc": '{"doc": "<é> ${X} {{ y }}"}', "notes": "  indented\n---\n\ttab\r\n\n", "010": ""}
    manifests, changed = (render(chart, "simple", {"files": each}) for each in (files, files | {"010": "a"}))

    assert of_kind(manifests, "ConfigMap")[0]["data"].items() > files.items()
    for before, after in zip(pods(manifests), pods(changed), strict=True):
        assert before["metadata"]["annotations"] != after["metadata"]["annotations"]


def test_a_prompt_finds_its_files_in_the_pod_and_strimzi_makes_its_usage_topic(bus, stub, kafka_values):
    stub.behaviour = lambda call: says(json.dumps({"team": asked(call)}))
    prompt = {"user_file": "user.jinja", "schema": "team.json", "system": "{{ id }}", "max_tokens": 5}
    config = {"kafka": kafka_values, "models": {"m": {"url": stub.url, "protocol": "openai", "prompt": prompt}}}
    files = {"user.jinja": "{{ request.text }}\n", "team.json": json.dumps(TEAM)}
    values = {"name": "m", "config": config, "files": files, "workingDir": "/etc/inferbus"}
    stem = f"{kafka_values['prefix']}.m"
    assert f"{stem}.usage" in made(render("forwarder", "simple", values | {"strimzi": {"enabled": True}}))
    start_pods(bus, render("forwarder", "simple", values))
    bus.send({"text": "b"}, "one", topic=f"{stem}.requests")
    assert bus.watch(f"{stem}.results").by_id(1)["one"]["output"] == {"team": "b"}
    assert stub.calls[0].json["messages"][0]["content"] == "one" and stub.calls[0].json["max_tokens"] == 5


def test_only_the_stage_with_a_function_gets_its_image_and_a_home():
    own, stock = (pod["spec"]["containers"][0] for pod in pods(render("stage", "events")))

    assert (own["image"], own["resources"]["limits"]) == ("example.com/embedder:1", {"memory": "4Gi"})
    assert stock["image"].startswith("inferbus-stage:")
    assert ["HOME" in str(each["env"]) for each in (own, stock)] == [True, False]
    assert "workingDir" not in own  # the image's own holds the module


def test_a_stage_with_a_function_in_a_branch_is_one_deployment_with_a_home(tmp_path):
    branches = [
        {"name": "text", "function": "embedder:Embedder"},
        {"name": "tag", "url": "http://tag", "optional": True},
    ]
    stages = [{"name": "embed", "parallel": branches}, {"name": "rank", "url": "http://rank", "each": "text"}]
    manifests = render("stage", "events", setting("stage", stages=stages))

    assert ["HOME" in str(pod["spec"]["containers"][0]["env"]) for pod in pods(manifests)] == [True, False]
    assert [each.name for each in config_in(manifests, tmp_path).pipelines["review"].stages[0].parallel] == [
        "text",
        "tag",
    ]


def test_the_rendered_example_scores_events_and_commits_for_keda_before_the_first(bus, kafka_values):
    tickets, urgent = f"{bus.name}.tickets", f"{bus.name}.urgent"
    bus.send({"state": "open", "text": "an old outage"}, topic=tickets)
    changes = setting("forwarder", source={"topic": tickets}, emit={"topic": urgent})
    changes["config"]["kafka"] = kafka_values
    manifests = render("forwarder", "events", changes)
    (forwarder,) = start_pods(bus, manifests)

    (group,) = [each["consumerGroup"] for each in triggers(manifests) if each["topic"] == tickets]
    with Consumer(bus.settings | {"group.id": group}) as keda:
        wait_for(lambda: keda.committed([TopicPartition(tickets, 0)], 30)[0].offset == 1, lambda: forwarder.log)
    for state, text in (("closed", "outage"), ("open", "thanks"), ("open", "Outage!")):
        bus.send({"state": state, "text": text}, topic=tickets)

    assert [each.json for each in bus.watch(urgent).wait(1)] == [{"state": "open", "text": "Outage!", "urgent": True}]
    assert forwarder.stop() == 0


SLOW_TO_LOAD = """
import pathlib, time

class Embedder:
    def __init__(self):
        (pathlib.Path.home() / "cache").touch()
        while not pathlib.Path("downloaded").exists():
            time.sleep(0.05)

    def __call__(self, values):
        return values
"""


def test_a_stage_whose_function_is_loading_has_started_but_is_not_ready(bus, stub, kafka_values):
    (bus.folder / "embedder.py").write_text(SLOW_TO_LOAD)
    reviews, ranked = f"{bus.name}.reviews", f"{bus.name}.ranked"
    bus.send(rows(7), topic=reviews)
    stages = [{"name": "embed", "function": "embedder:Embedder"}, {"name": "rank", "url": stub.url, "protocol": "v1"}]
    hooks = {"callback": {"url": None}}
    changes = setting("stage", stages=stages, source={"topic": reviews}, emit=[{"topic": ranked}], hooks=hooks)
    changes["config"]["kafka"] = kafka_values
    embed, _ = start_pods(bus, render("stage", "events", changes), probes=("startup", "liveness"))

    wait_for((bus.folder / "scratch/cache").exists, lambda: embed.log)
    assert (embed.get("/healthz")[0], embed.get("/readyz")[0]) == (200, 503)
    (bus.folder / "downloaded").touch()
    assert bus.watch(ranked).wait(1)[0].json == {"predictions": [7]}
    wait_for(lambda: embed.get("/readyz")[0] == 200, lambda: embed.log)


def test_the_rendered_job_runs_a_function_itself(bus, kafka_values):
    (bus.folder / "data").mkdir()
    (bus.folder / "data/digits.jsonl").write_text('{"n": 7}')
    files = {"double.py": "def run(values): return [2 * value['n'] for value in values]"}
    values = {"function": "double:run", "files": files, "workingDir": "/etc/inferbus", "extraArgs": ["--workers=2"]}
    (job,) = start_pods(bus, render("batch", "simple", values | {"config": {"kafka": kafka_values}}))

    assert job.process.wait(60) == 0, job.log
    assert json.loads((bus.folder / "data/demo-1.jsonl").read_text())["output"] == 14
