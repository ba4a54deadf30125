# Made by `make generate`. See ci/ for examples.
# The model under config.models to serve. Empty means the only one.
name: ""
# Several models for each pod to serve, in place of `name`.
names: []
# The whole inferbus.yaml. `${VAR}` in it reads the environment.
config: {}
# Small text files by name, such as schemas. Each is mounted at /etc/inferbus/NAME.
files: {}
# Where relative paths start, and a function's module may be. Empty means the image's.
workingDir: ""
# A Secret whose keys become environment variables.
existingSecret: ""
kafkaSecret:
  # An existing Secret, mounted at /etc/inferbus-kafka: certificates, key stores, passwords.
  name: ""
  # Its key that holds a client.properties, if it has one.
  propertiesKey: ""
image:
  # Where you pushed it. Empty means `inferbus-CHART`.
  repository: ""
  # Empty means the chart's appVersion.
  tag: ""
  pullPolicy: "IfNotPresent"
imagePullSecrets: []
# A process uses at most one core. Raise the memory for a function, since each worker loads its own model.
resources: {"requests": {"cpu": "250m", "memory": "256Mi"}, "limits": {"memory": "512Mi"}}
serviceAccount:
  # An existing account. Empty means that the chart makes one.
  name: ""
  annotations: {}
podSecurityContext: {"runAsNonRoot": true, "runAsUser": 10001, "fsGroup": 10001, "seccompProfile": {"type": "RuntimeDefault"}}
securityContext: {"allowPrivilegeEscalation": false, "readOnlyRootFilesystem": true, "capabilities": {"drop": ["ALL"]}}
extraArgs: []
env: []
volumes: []
volumeMounts: []
extraContainers: []
podLabels: {}
podAnnotations: {}
nodeSelector: {}
tolerations: []
affinity: {}
topologySpreadConstraints: []
replicas: 2
probes:
  # It listens once it has reached Kafka, while a function loads.
  startup: {"periodSeconds": 2, "failureThreshold": 150}
  # Whether its loop turns, whatever Kafka and the model do.
  liveness: {"periodSeconds": 10, "timeoutSeconds": 5, "failureThreshold": 6}
  readiness: {"periodSeconds": 5, "timeoutSeconds": 5}
podDisruptionBudget:
  # It is made where there can be more than one replica.
  enabled: true
  maxUnavailable: 1
serviceMonitor:
  # For the Prometheus Operator.
  enabled: false
  interval: "15s"
  labels: {}
strimzi:
  # Make a KafkaTopic for each topic. They outlive the release. Needs Strimzi 0.49.
  enabled: false
  # Topics that something else makes. `helm install` also skips those that it finds.
  skip: []
  cluster: "kafka"
  # The one that the Topic Operator watches. Empty means the release's.
  namespace: ""
  partitions: 4
  replicas: 3
  config: {}
# A container. It runs as a sidecar that starts first and stops last (Kubernetes 1.29).
modelServer: {}
keda:
  # Scale on lag, in place of `replicas`.
  enabled: false
  minReplicas: 0
  # More than the topic's partitions would be idle.
  maxReplicas: 4
  # Waiting requests, or events of one hook, for each replica.
  lagThreshold: 1000
  cooldownSeconds: 300
  # As KEDA reaches them. Empty means config.kafka.bootstrap.
  bootstrapServers: ""
  # More for each trigger, such as `sasl` and `tls`.
  metadata: {}
  # For a TriggerAuthentication: each has `parameter`, `name` and `key`.
  secretTargetRef: []
# Pods take a changed config with no restart, all at about the same time. If false, they are replaced in turn.
reload: false
