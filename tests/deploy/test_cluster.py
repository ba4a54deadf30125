"""Real Helm installs and upgrades each chart on a real API server, which enforces the restricted profile."""

import subprocess
import sys

import pytest

from tests.support.kubernetes import CHARTS, ApiServer, Etcd, pods

pytestmark = [pytest.mark.heavy, pytest.mark.xdist_group("kubernetes")]

EVERY_CHART = "forwarder", "stage", "batch", "reloader", "gateway"
LIKE_NUMBERS = "123", "true", "1e3", "010", "0x1f"
TEXT, COUNT = {"type": "string"}, {"type": "integer"}


def fields(**properties):
    return {"type": "object", "properties": properties}


def list_of(**properties):
    return {"type": "array", "items": fields(**properties)}


TEXTS = {"type": "object", "additionalProperties": TEXT}
# Of the operators' CRDs, only the fields that the charts set.
SPECS = {
    "KafkaTopic": fields(
        topicName=TEXT,
        partitions=COUNT,
        replicas=COUNT,
        config={"type": "object", "x-kubernetes-preserve-unknown-fields": True},
    ),
    "ScaledObject": fields(
        scaleTargetRef=fields(name=TEXT),
        minReplicaCount=COUNT,
        maxReplicaCount=COUNT,
        cooldownPeriod=COUNT,
        triggers=list_of(type=TEXT, metadata=TEXTS, authenticationRef=fields(name=TEXT)),
    ),
    "TriggerAuthentication": fields(secretTargetRef=list_of(parameter=TEXT, name=TEXT, key=TEXT)),
    "ServiceMonitor": fields(
        jobLabel=TEXT,
        endpoints=list_of(port=TEXT, interval=TEXT, relabelings=list_of(targetLabel=TEXT, replacement=TEXT)),
        selector=fields(matchLabels=TEXTS),
    ),
}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Etcd(tmp_path_factory.mktemp("etcd")) as etcd, ApiServer(tmp_path_factory.mktemp("api"), etcd) as server:
        assert etcd.listening_on() == server.listening_on() == {"127.0.0.1"}
        for kind, spec in SPECS.items():
            server.define(kind, spec)
        server.namespace("serving")  # the reloader's examples look there
        yield server


class Release:
    def __init__(self, cluster, chart, size, name="demo", namespace=None):
        self.cluster, self.name, self.namespace = cluster, name, namespace or cluster.namespace()
        self._source = CHARTS / chart, "-f", CHARTS / chart / f"ci/{size}-values.yaml"
        self._has_topics = chart not in ("batch", "gateway")

    def attempt(self, verb, *flags, **values):
        if self._has_topics:  # apart from other tests' topics
            values["strimzi"] = {"namespace": ""} | values.get("strimzi", {})
        return self.cluster.helm(self.namespace, verb, self.name, *self._source, *flags, values=values)

    def run(self, verb, *flags, **values):
        done = self.attempt(verb, *flags, **values)
        assert done.returncode == 0, done.stderr
        return self

    def uninstall(self):
        done = self.cluster.helm(self.namespace, "uninstall", self.name)
        assert done.returncode == 0, done.stderr

    def all(self, kind):
        return self.cluster.all(kind, self.namespace)

    def pods(self):
        found = pods(each for kind in ("Deployment", "Job", "CronJob") for each in self.all(kind).values())
        return [pod for pod in found if pod["metadata"]["labels"]["app.kubernetes.io/instance"] == self.name]

    def refusals(self):
        """Enforcement looks only at pods, so this asks for each as its controller would."""
        templates = self.pods()
        assert templates
        asked = [pod | {"metadata": pod["metadata"] | {"generateName": "pod-"}} for pod in templates]
        answers = [self.cluster.post("Pod", self.namespace, pod, dryRun="All") for pod in asked]
        return [answer.json()["message"] for answer in answers if not answer.is_success]


# The simple batch is a Job, which cannot be changed.
@pytest.mark.parametrize(("chart", "size"), [*((chart, "full") for chart in EVERY_CHART), ("batch", "simple")])
def test_an_example_installs_and_upgrades_under_the_restricted_profile(cluster, chart, size):
    release = Release(cluster, chart, size).run("install")
    assert release.refusals() == []

    release.run("upgrade", "--set=image.tag=2", config={"log": {"level": "debug"}})
    assert release.refusals() == []
    assert {pod["spec"]["containers"][0]["image"] for pod in release.pods()} == {f"inferbus-{chart}:2"}


@pytest.mark.parametrize("chart", ["forwarder", "stage"])
def test_an_example_with_events_installs_and_a_changed_file_replaces_its_pods(cluster, chart):
    release = Release(cluster, chart, "events").run("install", files={"1": "true"})
    before = release.pods()
    assert release.refusals() == []

    release.run("upgrade", files={"1": "010"})
    assert release.all("ConfigMap")["demo"]["data"]["1"] == "010"
    assert not any(pod in before for pod in release.pods())


def test_the_profile_refuses_a_pod_that_may_gain_privileges(cluster):
    release = Release(cluster, "forwarder", "simple").run("install", securityContext={"allowPrivilegeEscalation": True})

    (refusal,) = release.refusals()
    assert 'violates PodSecurity "restricted' in refusal and "allowPrivilegeEscalation" in refusal


@pytest.mark.parametrize(("chart", "namespace"), list(zip(EVERY_CHART, LIKE_NUMBERS, strict=True)))
def test_names_may_look_like_numbers(cluster, chart, namespace):
    cluster.namespace(namespace)
    for name in ("2024", "3d-seg"):
        release = Release(cluster, chart, "full", name, namespace).run("install")
        assert release.refusals() == []
        assert any(each.startswith(name) for each in release.all("Deployment") | release.all("CronJob"))
    release.run("upgrade")
    for_each_monitor = 2 if chart == "gateway" else 1  # one for its API, and one for its metrics
    assert len(release.all("Service")) == for_each_monitor * len(release.all("ServiceMonitor"))


@pytest.mark.parametrize("chart", EVERY_CHART)
def test_numbers_and_booleans_become_text_where_kubernetes_wants_it(cluster, chart):
    big, text = 20240101, "20240101"
    term = {"matchExpressions": [{"key": "generation", "operator": "In", "values": [big]}]}
    values = {
        "image": {"tag": big},
        "imagePullSecrets": [{"name": big}],
        "existingSecret": big,
        "kafkaSecret": {"name": big, "propertiesKey": big},
        "serviceAccount": {"annotations": {"account": big}},
        "extraArgs": ["--set", big],
        "env": [{"name": "BIG", "value": big}, {"name": "DEBUG", "value": False}, {"name": "NONE", "value": 0}],
        "podLabels": {"build": big, "7": True},
        "podAnnotations": {"prometheus.io/port": 9464},
        "nodeSelector": {"gpu": True},
        "tolerations": [{"key": "gpu", "value": True}],
        "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}},
        "volumes": [{"name": "models", "secret": {"secretName": big, "defaultMode": 256, "optional": True}}],
        "volumeMounts": [{"name": "models", "mountPath": "/models", "subPath": big, "readOnly": True}],
    }
    watched = {"serviceMonitor": {"labels": {"release": big}}, "strimzi": {"cluster": big}}
    secret = {"parameter": "password", "name": big, "key": 1}
    keda = {"cooldownSeconds": big, "metadata": {"allowIdleConsumers": True}, "secretTargetRef": [secret]}
    values |= {
        "forwarder": watched | {"keda": keda, "modelServer": {"args": ["--port", 8080]}},
        "stage": watched | {"stages": {"Rank_2": {"keda": keda, "podLabels": {"rank": 2}}}},
        "batch": {"name": big, "ledgerClaim": big, "backoffLimit": big},
        "reloader": watched | {"discovery": {"kubernetes": {"search/spelling": big}}},
        "gateway": {"noAuth": False, "tokensSecret": big, "service": {"annotations": {"weight": big}}},
    }[chart]
    release = Release(cluster, chart, "full").run("install", "--set=podLabels.shard=3", **values)
    reused = cluster.helm(release.namespace, "upgrade", "demo", CHARTS / chart, "--reuse-values")
    assert reused.returncode == 0, reused.stderr

    assert release.refusals() == []
    for pod in release.pods():
        (container,) = pod["spec"]["containers"]
        assert container["image"] == f"inferbus-{chart}:{text}"
        assert [each["value"] for each in container["env"][-3:]] == [text, "false", "0"]
        assert container["envFrom"] == [{"secretRef": {"name": text}}]
        assert pod["metadata"]["labels"].items() >= {"build": text, "7": "true", "shard": "3"}.items()
        assert "e+07" not in str(pod)


@pytest.mark.parametrize("chart", EVERY_CHART)
def test_the_users_mounts_and_variables_win_and_volumes_of_one_name_are_kept_apart(cluster, chart):
    names = "config", "scratch", "kafka", "ledger", "inferbus-config"
    mounts = {"/tmp": "scratch", "/var/lib/inferbus/": "ledger", "/own": "config"}
    env = [
        {"name": name, "value": "own"}
        for name in ("INFERBUS_CONFIG", "INFERBUS_KAFKA_PROPERTIES", "INFERBUS_WATCH", "JOB_NAME")
    ]
    release = Release(cluster, chart, "simple").run(
        "install",
        env=env,
        kafkaSecret={"name": "keys", "propertiesKey": "client.properties"},
        volumes=[{"name": name, "emptyDir": {"medium": "Memory"}} for name in names],
        volumeMounts=[{"name": name, "mountPath": path} for path, name in mounts.items()],
        extraContainers=[{"name": "proxy", "image": "example.com/proxy"}],
    )

    assert release.refusals() == []
    for pod in release.pods():
        container, volumes = pod["spec"]["containers"][0], {each["name"]: each for each in pod["spec"]["volumes"]}
        at = {each["mountPath"]: volumes[each["name"]] for each in container["volumeMounts"]}
        assert container["env"] == env
        assert at.pop("/etc/inferbus")["configMap"]["name"] == "demo"
        assert at.pop("/etc/inferbus-kafka")["secret"]["secretName"] == "keys"
        assert bool(at.pop("/etc/inferbus-tokens", None)) == (chart == "gateway")
        assert at == {path: {"name": name, "emptyDir": {"medium": "Memory"}} for path, name in mounts.items()}


def test_releases_share_a_topic_and_neither_takes_it_away(cluster):
    kafka = cluster.namespace()
    first, second = (Release(cluster, "forwarder", "full") for _ in range(2))  # one name, in two namespaces

    def values(prefix, **strimzi):
        return {"config": {"kafka": {"prefix": prefix}}, "strimzi": {"namespace": kafka} | strimzi}

    def topics():
        return {each["spec"]["topicName"]: each for each in cluster.all("KafkaTopic", kafka).values()}

    first.run("install", **values("a"))
    assert 'is for the cluster "kafka"' in second.attempt("install", **values("b", cluster="other")).stderr
    second.run("install", **values("b", partitions=2))
    first.run("upgrade", **values("a", partitions=16))
    before = topics()
    assert (before["Fraud_Audit"]["spec"]["partitions"], before["b.fraud.requests"]["spec"]["partitions"]) == (16, 2)

    first.uninstall()
    second.run("upgrade", **values("b", partitions=2, skip=["b.fraud.results"]))
    second.uninstall()
    assert topics() == before


# As `inferbus`, but with the service account's files in a folder of the test's.
IN_A_POD = """
import pathlib, runpy, sys
from inferbus_reloader.discovery import sources
sources.SERVICE_ACCOUNT = pathlib.Path(sys.argv.pop(1))
runpy.run_module("inferbus", run_name="__main__")
"""


def test_discovery_names_the_right_that_it_lacks_and_the_chart_grants_it(cluster, bus):
    serving = cluster.namespace()
    release = Release(cluster, "reloader", "simple")
    release.run("install", discovery={"kubernetes": {"search/ranking": f"{serving}/ranking"}})
    (pod,) = [pod["spec"] for pod in release.pods() if pod["spec"]["automountServiceAccountToken"]]
    replicas = {"addressType": "IPv4", "endpoints": [{"addresses": ["192.0.2.1"]}]}  # only announced, never called
    cluster.create("EndpointSlice", serving, "ranking", {"kubernetes.io/service-name": "ranking"}, **replicas)
    cluster.create("ServiceAccount", release.namespace, "other")
    (bus.folder / "ca.crt").write_bytes(cluster.ca.read_bytes())
    env = bus.env | {"KUBERNETES_SERVICE_HOST": "127.0.0.1", "KUBERNETES_SERVICE_PORT": str(cluster.http_port)}
    env["INFERBUS_KAFKA__PREFIX"] = bus.name

    def discover(token):
        (bus.folder / "token").write_text(token)
        command = [sys.executable, "-c", IN_A_POD, bus.folder, *pod["containers"][0]["args"], "--once"]
        done = subprocess.run(command, env=env, cwd=bus.folder, capture_output=True, text=True, timeout=60)
        assert "Traceback" not in done.stderr, done.stderr
        return done.returncode, done.stdout + done.stderr

    status, said = discover(cluster.token(release.namespace, "other"))
    assert status and f"`list` on `endpointslices` in the group `discovery.k8s.io`, in the namespace {serving}" in said
    status, said = discover("expired")
    assert status and "does not accept this account's token" in said
    status, said = discover(cluster.token(release.namespace, pod["serviceAccountName"]))
    assert status == 0 and "search/ranking: 192.0.2.1:8500 is up" in said, said
