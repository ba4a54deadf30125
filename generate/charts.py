"""Each chart's values, declared once. Its values.yaml and values.schema.json are made from them."""

import json
from collections.abc import Iterator
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, WithJsonSchema
from pydantic.alias_generators import to_snake

from generate.schemas import DRAFT, config_schema, model_schema
from inferbus.config.values import key

Object = dict[str, Any]
Count = Annotated[int, Field(ge=0)]
# Helm reads `2024` and `true` as a number and a boolean. The library's _values.tpl turns them back into text.
Text = Annotated[str, WithJsonSchema({"type": ["string", "number", "boolean"]})]


class Values(BaseModel):
    model_config = ConfigDict(extra="forbid")


class Image(Values):
    repository: Text = key("", "Where you pushed it. Empty means `inferbus-CHART`.")
    tag: Text = key("", "Empty means the chart's appVersion.")
    pullPolicy: Literal["Always", "IfNotPresent", "Never"] = key("IfNotPresent", "")


class KafkaSecret(Values):
    name: Text = key("", "An existing Secret, mounted at /etc/inferbus-kafka: certificates, key stores, passwords.")
    propertiesKey: Text = key("", "Its key that holds a client.properties, if it has one.")


class ServiceAccount(Values):
    name: Text = key("", "An existing account. Empty means that the chart makes one.")
    annotations: dict[str, Text] = key({}, "")


class Probes(Values):
    startup: Object = key(
        {"periodSeconds": 2, "failureThreshold": 150}, "It listens once it has reached Kafka, while a function loads."
    )
    liveness: Object = key(
        {"periodSeconds": 10, "timeoutSeconds": 5, "failureThreshold": 6},
        "Whether its loop turns, whatever Kafka and the model do.",
    )
    readiness: Object = key({"periodSeconds": 5, "timeoutSeconds": 5}, "")


class Budget(Values):
    enabled: bool = key(True, "It is made where there can be more than one replica.")
    maxUnavailable: int | str = key(1, "")


class ServiceMonitor(Values):
    enabled: bool = key(False, "For the Prometheus Operator.")
    interval: str = key("15s", "")
    labels: dict[str, Text] = key({}, "")


class Keda(Values):
    enabled: bool = key(False, "Scale on lag, in place of `replicas`.")
    minReplicas: Count = key(0, "")
    maxReplicas: Count = key(4, "More than the topic's partitions would be idle.")
    lagThreshold: Count = key(1000, "Waiting requests, or events of one hook, for each replica.")
    cooldownSeconds: Count = key(300, "")
    bootstrapServers: str = key("", "As KEDA reaches them. Empty means config.kafka.bootstrap.")
    metadata: dict[str, Text] = key({}, "More for each trigger, such as `sasl` and `tls`.")
    secretTargetRef: list[Object] = key([], "For a TriggerAuthentication: each has `parameter`, `name` and `key`.")


class Strimzi(Values):
    enabled: bool = key(False, "Make a KafkaTopic for each topic. They outlive the release. Needs Strimzi 0.49.")
    skip: list[Text] = key([], "Topics that something else makes. `helm install` also skips those that it finds.")
    cluster: Text = key("kafka", "")
    namespace: Text = key("", "The one that the Topic Operator watches. Empty means the release's.")
    partitions: Count = key(4, "")
    replicas: Count = key(3, "")
    config: Object = key({}, "")


class Pod(Values):
    config: Object = key({}, "The whole inferbus.yaml. `${VAR}` in it reads the environment.")
    files: dict[str, str] = key({}, "Small text files by name, such as schemas. Each is mounted at /etc/inferbus/NAME.")
    workingDir: str = key("", "Where relative paths start, and a function's module may be. Empty means the image's.")
    existingSecret: Text = key("", "A Secret whose keys become environment variables.")
    kafkaSecret: KafkaSecret = KafkaSecret()
    image: Image = Image()
    imagePullSecrets: list[Object] = key([], "")
    resources: Object = key(
        {"requests": {"cpu": "250m", "memory": "256Mi"}, "limits": {"memory": "512Mi"}},
        "A process uses at most one core. Raise the memory for a function, since each worker loads its own model.",
    )
    serviceAccount: ServiceAccount = ServiceAccount()
    podSecurityContext: Object = key(
        {"runAsNonRoot": True, "runAsUser": 10001, "fsGroup": 10001, "seccompProfile": {"type": "RuntimeDefault"}}, ""
    )
    securityContext: Object = key(
        {"allowPrivilegeEscalation": False, "readOnlyRootFilesystem": True, "capabilities": {"drop": ["ALL"]}}, ""
    )
    extraArgs: list[Text] = key([], "")
    env: list[Object] = key([], "")
    volumes: list[Object] = key([], "")
    volumeMounts: list[Object] = key([], "")
    extraContainers: list[Object] = key([], "")
    podLabels: dict[str, Text] = key({}, "")
    podAnnotations: dict[str, Text] = key({}, "")
    nodeSelector: dict[str, Text] = key({}, "")
    tolerations: list[Object] = key([], "")
    affinity: Object = key({}, "")
    topologySpreadConstraints: list[Object] = key([], "")


class Replicated(Pod):
    replicas: Count = key(2, "")
    probes: Probes = Probes()
    podDisruptionBudget: Budget = Budget()
    serviceMonitor: ServiceMonitor = ServiceMonitor()


RELOAD = "Pods take a changed config with no restart, all at about the same time. If false, they are replaced in turn."


class Service(Replicated):
    strimzi: Strimzi = Strimzi()


class Step(Service):
    modelServer: Object = key(
        {}, "A container. It runs as a sidecar that starts first and stops last (Kubernetes 1.29)."
    )
    keda: Keda = Keda()
    reload: bool = key(False, RELOAD)


class Forwarder(Step):
    name: Text = key("", "The model under config.models to serve. Empty means the only one.")
    names: list[Text] = key([], "Several models for each pod to serve, in place of `name`.")


class Stage(Step):
    name: Text = key("", "The pipeline under config.pipelines to serve. Empty means the only one.")
    stages: dict[str, Object] = key({}, "By stage name, values that differ for that stage, such as `replicas`.")


class Batch(Pod):
    name: Text = key("", "The model or pipeline that scores the file.")
    input: Text = key("", "A mounted file, folder or glob, or a URL such as s3://bucket/days/.")
    output: Text = key("", "It is overwritten. `$(JOB_NAME)` in it gives each run its own.")
    function: str = key("", "A `module:name` that the job runs itself. Empty means that a service answers for `name`.")
    mlflow: str = key("", "An MLflow model in place of `function`. Give MLFLOW_TRACKING_URI in the environment.")
    schedule: str = key("", "A cron schedule makes it a CronJob.")
    backoffLimit: Count = key(3, "Further pods, after one that could not finish.")
    ledgerClaim: Text = key("", "A PersistentVolumeClaim, so that a further pod resumes. Without it, it starts again.")
    blockEviction: bool = key(False, "Make a disruption budget that lets no node drain while the job runs on it.")


class Discovery(Values):
    kubernetes: dict[str, Text] = key(
        {}, "Fleets, each with its `NAMESPACE/SERVICE`. The chart grants the right to look."
    )
    dns: dict[str, Text] = key({}, "Fleets, each with its DNS name.")
    extraArgs: list[Text] = key([], "")
    resources: Object = key({"requests": {"cpu": "20m", "memory": "128Mi"}, "limits": {"memory": "256Mi"}}, "")


class GatewayService(Values):
    type: Literal["ClusterIP", "NodePort", "LoadBalancer"] = key("ClusterIP", "")
    port: Count = key(80, "")
    annotations: dict[str, Text] = key({}, "")


class Reloader(Service):
    discovery: Discovery = Discovery()


class Gateway(Replicated):
    tokensSecret: Text = key("", "An existing Secret whose key `tokens.yaml` holds the tokens. Edits need no restart.")
    noAuth: bool = key(False, "In place of tokens: anyone who can reach it may do anything.")
    reload: bool = key(False, RELOAD)
    service: GatewayService = GatewayService()
    preStopSeconds: Count = key(10, "How long a pod that is ending still takes calls, while its endpoint is removed.")


class BatchWorker(Replicated):
    reload: bool = key(False, RELOAD)


def files() -> dict[str, str]:
    made = {}
    for values in (Forwarder, Stage, Batch, Reloader, Gateway, BatchWorker):
        folder = f"deploy/helm/{to_snake(values.__name__).replace('_', '-')}"
        made[f"{folder}/values.yaml"] = "# Made by `make generate`. See ci/ for examples.\n" + "".join(
            _lines(values, "")
        )
        made[f"{folder}/values.schema.json"] = json.dumps(_schema(values), separators=(",", ":")) + "\n"
    return made


def _lines(values: type[BaseModel], indent: str) -> Iterator[str]:
    own = values.__annotations__
    for name, field in sorted(values.model_fields.items(), key=lambda item: item[0] not in own):
        if isinstance(field.default, BaseModel):
            yield f"{indent}{name}:\n"
            yield from _lines(type(field.default), f"{indent}  ")
        else:
            yield f"{indent}# {field.description}\n" if field.description else ""
            yield f"{indent}{name}: {json.dumps(field.default)}\n"


def _schema(values: type[BaseModel]) -> Object:
    # Helm would hand on `version: 1.10` as 1.1, which is another version.
    schema, config = model_schema(values), config_schema(number_as_text="integer")
    schema["definitions"] |= config.pop("definitions")
    if "stages" in schema["properties"]:
        schema["properties"]["stages"]["additionalProperties"] = {"$ref": "#"}
    # Helm adds the last two.
    schema["properties"] |= {"config": config, "global": {}, "library": {}}
    return DRAFT | schema
