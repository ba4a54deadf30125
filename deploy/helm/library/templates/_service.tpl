{{/* A part that keeps running. With KEDA, it also needs `topic` and `group`, or `readers` from `inferbus.reader`. */}}
{{- define "inferbus.service" -}}
{{- $scaled := dig "keda" "enabled" false .values }}
---
apiVersion: apps/v1
kind: Deployment
{{ include "inferbus.metadata" . }}
spec:
  {{- if not $scaled }}
  replicas: {{ .values.replicas }}
  {{- end }}
  selector:
    matchLabels: {{- include "inferbus.selector" . | nindent 6 }}
  template: {{- include "inferbus.pod" . | nindent 4 }}
{{- if and .values.podDisruptionBudget.enabled (or $scaled (gt (int .values.replicas) 1)) }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
{{ include "inferbus.metadata" . }}
spec:
  maxUnavailable: {{ .values.podDisruptionBudget.maxUnavailable }}
  # Every pod is unready while the model is down, and that should not block a node's drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "inferbus.selector" . | nindent 6 }}
{{- end }}
{{- if and .serves .values.serviceMonitor.enabled }}
{{ include "inferbus.monitor" (merge (dict "scaled" (not (not $scaled))) .) }}
{{- end }}
{{- if $scaled }}
{{ include "inferbus.keda" . }}
{{- end }}
{{- end -}}

{{- define "inferbus.monitor" -}}
---
apiVersion: v1
kind: Service
{{ include "inferbus.metadata" (dict "root" .root "component" .component "name" (include "inferbus.serviceName" .)) }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  ports: [{name: metrics, port: 9464, targetPort: metrics}]
  selector: {{- include "inferbus.selector" . | nindent 4 }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
{{ include "inferbus.metadata" (dict "root" .root "component" .component "labels" .values.serviceMonitor.labels) }}
spec:
  jobLabel: app.kubernetes.io/part-of
  endpoints:
    - port: metrics
      interval: {{ quote .values.serviceMonitor.interval }}
      {{- if and .scaled (eq (int .values.keda.minReplicas) 0) }}
      relabelings: [{targetLabel: scales_to_zero, replacement: "true"}]
      {{- end }}
  selector:
    matchLabels: {{- include "inferbus.selector" . | nindent 6 }}
{{- end -}}

{{- define "inferbus.keda" -}}
{{- $keda := .values.keda -}}
{{- $brokers := $keda.bootstrapServers | default (dig "kafka" "bootstrap" "" .values.config) -}}
{{- if or (not $brokers) (contains "${" (toString $brokers)) -}}
{{- fail "KEDA needs the brokers in plain text; set keda.bootstrapServers or config.kafka.bootstrap" -}}
{{- end -}}
{{- $triggers := list -}}
{{- range $reader := .readers | default (list .) -}}
{{- $trigger := dict "bootstrapServers" (join "," $brokers) "consumerGroup" .group "topic" .topic -}}
{{- $_ := merge $trigger (dict "lagThreshold" (int $keda.lagThreshold | toString) "activationLagThreshold" "0" "offsetResetPolicy" "earliest") -}}
{{- $triggers = append $triggers (mergeOverwrite $trigger $keda.metadata) -}}
{{- range .queues -}}
{{- $triggers = append $triggers (merge (dict "topic" (print $trigger.topic .)) (omit $trigger "partitionLimitation")) -}}
{{- end -}}
{{- with .source -}}
{{- $own := dict "topic" (include "inferbus.text" .topic) "offsetResetPolicy" "earliest" "scaleToZeroOnInvalidOffset" "false" -}}
{{- if contains "${" $own.topic -}}
{{- fail "KEDA cannot read a variable, so no event would start a pod; write source.topic in plain text" -}}
{{- end -}}
{{- /* With no commit, `latest` gives a lag of 1 a partition, so one pod starts and commits. `earliest` would count skipped events. */ -}}
{{- if ne (.start | default "earliest" | toString) "earliest" -}}
{{- $_ := mergeOverwrite $own (dict "offsetResetPolicy" "latest" "activationLagThreshold" "0") -}}
{{- end -}}
{{- $triggers = append $triggers (merge $own (omit $trigger "partitionLimitation")) -}}
{{- end -}}
{{- range .hooks -}}
{{- $own := dict "topic" (print $reader.stem ".hook." .) "consumerGroup" (print (trimSuffix $reader.groupSuffix $trigger.consumerGroup) ".hook." .) -}}
{{- /* KEDA cannot fill in a variable, and would find no such topic. */ -}}
{{- if not (contains "${" (toJson $own)) -}}
{{- $triggers = append $triggers (merge $own (omit $trigger "partitionLimitation")) -}}
{{- end -}}
{{- end -}}
{{- end -}}
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
{{ include "inferbus.metadata" . }}
spec:
  scaleTargetRef: {name: {{ include "inferbus.name" . | quote }}}
  minReplicaCount: {{ $keda.minReplicas }}
  maxReplicaCount: {{ $keda.maxReplicas }}
  cooldownPeriod: {{ $keda.cooldownSeconds }}
  triggers:
    {{- range $triggers }}
    - type: kafka
      metadata: {{ toJson . }}
      {{- if $keda.secretTargetRef }}
      authenticationRef: {name: {{ include "inferbus.name" $ | quote }}}
      {{- end }}
    {{- end }}
{{- if $keda.secretTargetRef }}
---
apiVersion: keda.sh/v1alpha1
kind: TriggerAuthentication
{{ include "inferbus.metadata" . }}
spec:
  secretTargetRef: {{ toJson $keda.secretTargetRef }}
{{- end }}
{{- end -}}

{{/* Takes `root`, `topics`, and optionally `partitions` and `config` for all of them. */}}
{{- define "inferbus.strimzi" -}}
{{- $strimzi := .root.Values.strimzi -}}
{{- $release := .root.Release -}}
{{- $namespace := $strimzi.namespace | default $release.Namespace -}}
{{- range $strimzi.enabled | ternary .topics list | uniq }}
{{- $name := regexMatch "^[a-z0-9]+([.-][a-z0-9]+)*$" . | ternary . (include "inferbus.dnsName" .) }}
{{- /* Only the service can fill in a variable, so it makes that topic itself. */}}
{{- if or (contains "${" .) (has . ($strimzi.skip | default list)) }}{{ continue }}{{ end }}
{{- /* Models may share a topic. */}}
{{- $made := $release._topics | default list }}
{{- if has . $made }}{{ continue }}{{ end }}
{{- $_ := set $release "_topics" (append $made .) }}
{{- /* Helm refuses a resource that is not this release's, so a shared topic is left to whoever made it. */}}
{{- with lookup "kafka.strimzi.io/v1" "KafkaTopic" $namespace $name }}
{{- $owner := .metadata.annotations | default dict }}
{{- if or (ne (get $owner "meta.helm.sh/release-name") $release.Name) (ne (get $owner "meta.helm.sh/release-namespace") $release.Namespace) }}
{{- $cluster := get (.metadata.labels | default dict) "strimzi.io/cluster" }}
{{- if ne $cluster $strimzi.cluster }}
{{- fail (printf "the KafkaTopic %s/%s is for the cluster %q, not %q; correct strimzi.cluster, or list the topic in strimzi.skip" $namespace $name $cluster $strimzi.cluster) }}
{{- end }}
{{- continue }}
{{- end }}
{{- end }}
---
apiVersion: kafka.strimzi.io/v1
kind: KafkaTopic
metadata:
  name: {{ quote $name }}
  namespace: {{ quote $namespace }}
  labels: {strimzi.io/cluster: {{ quote $strimzi.cluster }}}
  annotations: {helm.sh/resource-policy: keep}
spec:
  topicName: {{ quote . }}
  partitions: {{ $.partitions | default $strimzi.partitions }}
  replicas: {{ $strimzi.replicas }}
  config: {{ merge dict ($.config | default dict) $strimzi.config | toJson }}
{{- end }}
{{- end -}}
