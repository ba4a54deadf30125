# Made by `make generate`. See ci/ for examples.
# The model or pipeline that scores the file.
name: ""
# A mounted file, folder or glob, or a URL such as s3://bucket/days/.
input: ""
# It is overwritten. `$(JOB_NAME)` in it gives each run its own.
output: ""
# A `module:name` that the job runs itself. Empty means that a service answers for `name`.
function: ""
# An MLflow model in place of `function`. Give MLFLOW_TRACKING_URI in the environment.
mlflow: ""
# A cron schedule makes it a CronJob.
schedule: ""
# Further pods, after one that could not finish.
backoffLimit: 3
# A PersistentVolumeClaim, so that a further pod resumes. Without it, it starts again.
ledgerClaim: ""
# Make a disruption budget that lets no node drain while the job runs on it.
blockEviction: false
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
