# Made by `make generate`. See ci/ for examples.
# Pods take a changed config with no restart, all at about the same time. If false, they are replaced in turn.
reload: false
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
