"""Real Helm renders each chart, and what it renders is checked and then run."""

import json
import re

import kubernetes_validate
import pytest

from inferbus.config.forwarder import CALLBACK
from inferbus.config.steps import all_steps, forwarder_step
from inferbus.config.topics import waiting_part
from inferbus.hooks.callback import CallbackHook
from inferbus.worker.hooks import parts_of_hook
from inferbus_reloader.topics import FleetTopics
from tests.deploy.rendering import config_in, helm, made, of_kind, render, start_pods, watched
from tests.support.kubernetes import CUSTOM_KINDS, pods
from tests.support.stub import rows

pytestmark = pytest.mark.slow

EXAMPLES = [
    (chart, size)
    for chart in ("forwarder", "stage", "batch", "reloader", "gateway", "batch-worker")
    for size in ("simple", "full")
]
EXAMPLES += [("forwarder", "events"), ("stage", "events"), ("forwarder", "versions"), ("reloader", "versions")]


@pytest.mark.parametrize(("chart", "size"), EXAMPLES)
def test_an_example_lints_fits_kubernetes_and_is_restricted(chart, size, tmp_path, monkeypatch):
    assert (linted := helm("lint --strict", chart, size)).returncode == 0, linted.stdout
    manifests = render(chart, size)
    for manifest in manifests:
        assert re.fullmatch(r"[a-z0-9]([a-z0-9.-]*[a-z0-9])?", manifest["metadata"]["name"])
        if manifest["kind"] not in CUSTOM_KINDS:
            kubernetes_validate.validate(manifest, "1.33", strict=True)
    assert pods(manifests)
    for pod in pods(manifests):
        spec = pod["spec"]
        assert (
            spec["securityContext"].items()
            >= {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}}.items()
        )
        for container in spec["containers"] + spec.get("initContainers", []):
            assert container["securityContext"]["capabilities"] == {"drop": ["ALL"]}
            assert container["securityContext"]["allowPrivilegeEscalation"] is False
            assert {mount["name"] for mount in container.get("volumeMounts", ())} <= {
                each["name"] for each in spec["volumes"]
            }
    for selecting in of_kind(manifests, "Deployment") + of_kind(manifests, "PodDisruptionBudget"):
        wanted = selecting["spec"]["selector"]["matchLabels"].items()
        assert sum(wanted <= pod["metadata"]["labels"].items() for pod in pods(manifests)) == 1
    monkeypatch.setenv("CALLBACK_SECRET", "secret")
    config_in(manifests, tmp_path)


def test_the_options_agree_with_the_services_own_names_and_times(tmp_path, monkeypatch):
    monkeypatch.setenv("CALLBACK_SECRET", "secret")
    for dialect in ("native", "mlserver", "seldon-v2"):
        manifests = render("forwarder", "full", {"config": {"models": {"fraud": {"dialect": dialect}}}})
        config = config_in(manifests, tmp_path)
        topics, step = config.topics("fraud"), forwarder_step(config, "fraud")
        assert set(step.writes) == {*topics.all, topics.started, topics.hook("callback"), "Fraud_Audit"}
        optional = {topics.control, topics.replayed, topics.hook_dead_letter("callback")} | {topics.checkpoints}
        assert made(manifests) == set(step.writes) - {topics.errors} | optional
        assert watched(manifests) == {(step.reads, step.group), topics.of_hook("callback")}
    (pod,) = pods(manifests)
    assert (pod["spec"]["terminationGracePeriodSeconds"], pod["spec"]["initContainers"][0]["restartPolicy"]) == (
        110,
        "Always",
    )
    for least, is_labelled in ((0, True), (1, False)):
        manifests = render("forwarder", "full", {"keda": {"minReplicas": least}})
        assert ("scales_to_zero" in str(of_kind(manifests, "ServiceMonitor"))) == is_labelled
    manifests = render("forwarder", "full", {"config": {"models": {"fraud": {"allow": {"callbacks": ["http://a"]}}}}})
    assert topics.hook("callback.waiting") in made(manifests)

    manifests = render("stage", "full")
    config = config_in(manifests, tmp_path)
    topics, (first, second) = config.topics("review"), all_steps(config)
    assert set(first.writes) == {*topics.all, topics.latency, topics.stage("Rank_2")}
    assert made(manifests) == {*first.writes, topics.control, topics.replayed}
    assert watched(manifests) == {(second.reads, second.group)} == {topics.of_stage("Rank_2")}
    assert {each["spec"].get("replicas") for each in of_kind(manifests, "Deployment")} == {4, None}
    assert sorted("initContainers" in pod["spec"] for pod in pods(manifests)) == [False, True]

    manifests = render("reloader", "full")
    fleets = FleetTopics(config_in(manifests, tmp_path).kafka)
    assert made(manifests) == {name for name in vars(fleets).values() if isinstance(name, str)} - {fleets.group}
    assert {role["metadata"]["namespace"] for role in of_kind(manifests, "Role")} == {"serving", "default"}


def test_numbers_in_the_config_name_the_same_topics_as_in_the_services(tmp_path):
    kafka, own = {"prefix": 1000000}, {"group": 2000000, "topics": {"requests": 3000000}}
    on = {"strimzi": {"enabled": True}, "keda": {"enabled": True}}
    model = own | {"hooks": {"request_log": 4000000}, "dialect": "seldon-v2", "protocol": "v2"}
    stages = [{"name": name, "url": "http://model"} for name in (5000000, 6000000)]
    for chart, config in (
        ("forwarder", {"models": {"digits": model | {"seldon": {"namespace": 123}}}}),
        ("stage", {"pipelines": {"review": own | {"stages": stages}}}),
    ):
        manifests = render(chart, "simple", on | {"config": config | {"kafka": kafka}})
        steps = list(all_steps(config_in(manifests, tmp_path)))
        assert watched(manifests) == {(step.reads, step.group) for step in steps}
        assert set(steps[0].writes) - made(manifests) <= {"seldon.123.errors.errors"}
    assert "1000000.fleets.status" in made(render("reloader", "full", {"config": {"kafka": kafka}}))


@pytest.mark.parametrize(
    ("url", "allowed", "strimzi"),
    [
        (None, [], True),
        ("http://a.example.com/own", [], True),
        ("http://a.example.com/own", ["http://a.example.com/other"], False),
        ("http://a.example.com/own", ["http://a.example.com/other"], True),
        ("http://a.example.com/own", ["http://b.example.com"], False),
        (None, ["http://*.example.com"], False),
    ],
)
def test_keda_watches_each_topic_that_the_forwarder_and_its_hooks_read(url, allowed, strimzi, tmp_path):
    hooks = {"custom": {"audit": "a:b", "7": "a:c"}, "request_log": "log", "callback": {"url": url} if url else {}}
    model = {"group": "own", "hooks": hooks, "allow": {"callbacks": allowed}}
    keda = {"enabled": True, "metadata": {"tls": "enable"}, "secretTargetRef": [{"parameter": "password"}]}
    changes = {"config": {"models": {"digits": model}}, "keda": keda, "strimzi": {"enabled": strimzi}}
    manifests = render("forwarder", "simple", changes)

    config = config_in(manifests, tmp_path)
    topics, callback = config.topics("digits"), CallbackHook(config, "digits")
    waits = callback.has_several_hosts or topics.hook(waiting_part(CALLBACK)) in made(manifests)
    engines = [
        parts
        for name in topics.hook_names
        for parts in parts_of_hook(config, "digits", name, callback, keeps=True, sets_aside=waits and name == CALLBACK)
    ]
    engines.append(forwarder_step(config, "digits"))
    assert watched(manifests) == {(topic, each.group) for each in engines for topic in each.inputs}
    for trigger in of_kind(manifests, "ScaledObject")[0]["spec"]["triggers"]:
        assert (trigger["metadata"]["tls"], trigger["authenticationRef"]) == ("enable", {"name": "demo"})


def test_one_forwarder_serves_several_models(tmp_path):
    models = {name: {"url": "http://model", "hooks": {"request_log": "log"}} for name in ("a", "b")}
    models["b"]["drain_timeout"] = "5m"
    changes = {"names": ["a", "b"], "config": {"models": models}, "keda": {"enabled": True}}
    manifests = render("forwarder", "simple", changes | {"strimzi": {"enabled": True}})

    (pod,), topics = pods(manifests), [config_in(manifests, tmp_path).topics(name) for name in models]
    assert pod["spec"]["containers"][0]["args"][:3] == ["forwarder", "a", "b"]
    assert pod["spec"]["terminationGracePeriodSeconds"] == 320
    assert watched(manifests) == {(each.requests, each.group) for each in topics}
    assert made(manifests) > {"log", *(each.results for each in topics)}
    assert len(made(manifests)) == len(of_kind(manifests, "KafkaTopic"))
    assert "config.models has no c" in helm("template", "forwarder", "simple", {"names": ["c"]}).stderr


def test_a_topic_given_to_keda_replaces_only_that_of_the_requests():
    keda = {"metadata": {"topic": "given", "consumerGroup": "own"}}

    assert watched(render("forwarder", "full", {"keda": keda})) == {
        ("given", "own"),
        ("inferbus.fraud.hook.callback", "own.hook.callback"),
    }
    unknown = {"keda": keda, "config": {"kafka": {"prefix": "${PREFIX}"}}}
    assert watched(render("forwarder", "full", unknown)) == {("given", "own")}


def test_a_skipped_topic_gets_no_resource():
    every = made(render("forwarder", "full"))

    assert every - made(render("forwarder", "full", {"strimzi": {"skip": ["Fraud_Audit"]}})) == {"Fraud_Audit"}


def test_a_probe_of_another_kind_replaces_the_charts():
    probes = {"liveness": {"tcpSocket": {"port": "metrics"}}, "readiness": {"httpGet": {"path": "/healthz"}}}
    ((container,),) = [pod["spec"]["containers"] for pod in pods(render("forwarder", "simple", {"probes": probes}))]

    assert "httpGet" not in container["livenessProbe"]
    assert container["readinessProbe"]["httpGet"] == {"path": "/healthz", "port": "metrics"}


@pytest.mark.parametrize(
    ("chart", "changes", "said"),
    [
        ("forwarder", {"config": {"models": {"digits": {"max_bach": 4}}}}, "max_bach"),
        ("forwarder", {"config": {"models": {"other": {"url": "http://other"}}}}, "choose it with `name`"),
        ("forwarder", {"config": {"models": {"digits": {"version": 1.10}}}}, "digits/version"),
        ("forwarder", {"replica": 3}, "replica"),
        ("forwarder", {"image": {"tag": 1.10}}, "image.tag was read as the number 1.1,"),
        ("batch", {"image": {"tag": 12345678901234567890}}, "put it in quotes"),
        ("reloader", {"env": [{"name": "VERSION", "value": 1.10}]}, "env[0].value was read as"),
        ("stage", {"stages": {"rank": {"image": {"tag": 1.10}}}}, "stages.rank.image.tag was read as"),
        ("stage", {"stages": {"embedd": {"replicas": 1}}}, "no such stage"),
        ("stage", {"stages": {"rank": {"files": {"a.avsc": "{}"}}}}, "top-level `files`"),
        ("forwarder", {"files": {"inferbus.yaml": ""}}, "cannot be a file's name"),
        ("batch", {"files": {"schemas/a.avsc": ""}}, "cannot be a file's name"),
        ("batch", {"input": ""}, "set name, input and output"),
    ],
)
def test_wrong_values_are_refused(chart, changes, said):
    done = helm("template demo", chart, "simple", changes)
    assert done.returncode and said in done.stderr


def test_the_rendered_forwarder_and_job_score_a_file(bus, stub, kafka_values):
    (bus.folder / "kafka").mkdir()
    (bus.folder / "kafka/client.properties").write_text(f"bootstrap.servers={bus.bootstrap}")
    secured = {"existingSecret": "model", "kafkaSecret": {"name": "kafka", "propertiesKey": "client.properties"}}
    config = {"kafka": kafka_values | {"bootstrap": None}, "models": {"digits": {"url": "${MODEL_URL}"}}}
    (forwarder,) = start_pods(bus, render("forwarder", "simple", secured | {"config": config}), {"MODEL_URL": stub.url})
    (bus.folder / "data").mkdir()
    (bus.folder / "data/digits.jsonl").write_text(json.dumps(rows(7)))
    (job,) = start_pods(bus, render("batch", "simple", {"config": {"kafka": kafka_values}}))

    assert job.process.wait(60) == 0
    assert json.loads((bus.folder / "data/demo-1.jsonl").read_text())["output"] == {"predictions": [7]}
    assert forwarder.stop() == 0


def test_the_rendered_stages_serve_their_pipeline(bus, stub, kafka_values):
    stages = [{"name": name, "url": stub.url, "protocol": "v1"} for name in ("embed", "rank")]
    start_pods(
        bus, render("stage", "simple", {"config": {"kafka": kafka_values, "pipelines": {"review": {"stages": stages}}}})
    )
    bus.send(rows(7), "a", topic=f"{bus.name}.review.requests")

    timings = bus.watch(f"{bus.name}.review.results").by_id(1)["a"]["timings"]
    assert [timing["stage"] for timing in timings] == ["embed", "rank"]


def test_the_rendered_reloader_hears_from_its_discovery(bus, kafka_values):
    (bus.folder / "hosts").write_text("tfs-a-b 127.0.0.1:1")
    discovery = {"extraArgs": [f"--hosts-file={bus.folder}/hosts"]}
    start_pods(bus, render("reloader", None, {"config": {"kafka": kafka_values}, "discovery": discovery}))

    assert bus.watch(f"{bus.name}.fleets.status").wait(1)[0].json["replicas"] == ["127.0.0.1:1"]


@pytest.mark.parametrize(
    ("values", "command", "grace"),
    [({}, ["sleep", "10"], 40), ({"preStopSeconds": 45}, ["sleep", "45"], 75), ({"preStopSeconds": 0}, None, 30)],
)
def test_the_gateway_takes_calls_while_its_endpoint_is_removed_and_still_has_time_to_drain(values, command, grace):
    (pod,) = pods(render("gateway", "simple", values))
    assert pod["spec"]["containers"][0].get("lifecycle") == (command and {"preStop": {"exec": {"command": command}}})
    assert pod["spec"]["terminationGracePeriodSeconds"] == grace


def test_the_rendered_gateway_is_ready_and_is_never_open_by_accident(bus, kafka_values):
    assert "set tokensSecret" in helm("template", "gateway", None).stderr
    manifests = render("gateway", "simple", {"config": {"kafka": kafka_values}})
    (bus.folder / "tokens").mkdir()
    (bus.folder / "tokens/tokens.yaml").write_text("[]")
    (gateway,) = start_pods(bus, manifests)

    ((service,), (pod,)) = of_kind(manifests, "Service"), pods(manifests)
    assert {"name": service["spec"]["ports"][0]["targetPort"], "containerPort": 8700} in pod["spec"]["containers"][0][
        "ports"
    ]
    gateway.url = gateway.wait_for_log(r"console and health are at (\S+)")[1]
    assert gateway.get("/v1/models")[0] == 401


def test_the_rendered_batch_worker_is_ready(bus, kafka_values):
    config = {"kafka": kafka_values, "payloads": {"store": str(bus.folder / "store")}}
    (worker,) = start_pods(bus, render("batch-worker", "simple", {"config": config}))
    assert "serving the jobs" in worker.wait_ready().log
