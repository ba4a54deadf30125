{{/* What a release has once: its config and files, and its service account. Takes the context. */}}
{{- define "inferbus.shared" -}}
{{- $part := dict "root" . "component" "" }}
---
apiVersion: v1
kind: ConfigMap
{{ include "inferbus.metadata" $part }}
data:
  inferbus.yaml: | {{- toYaml .Values.config | nindent 4 }}
  {{- range $name, $text := .Values.files }}
  {{- if or (eq $name "inferbus.yaml") (not (regexMatch "^[.]?[\\w-][\\w.-]*$" $name)) }}
  {{- fail (printf "files: %q cannot be a file's name; use letters, digits, `.`, `-` and `_`, and not inferbus.yaml" $name) }}
  {{- end }}
  {{ quote $name }}: {{ toJson $text }}
  {{- end }}
{{- if not .Values.serviceAccount.name }}
---
apiVersion: v1
kind: ServiceAccount
{{ include "inferbus.metadata" $part }}
  annotations: {{ toJson .Values.serviceAccount.annotations }}
{{- end }}
{{- end -}}

{{- define "inferbus.account" -}}
{{ .Values.serviceAccount.name | default (include "inferbus.name" (dict "root" . "component" "")) }}
{{- end -}}

{{/*
The chart's `env`, `mounts` and `volumes`, and then the user's, as JSON. The user's variable or mount replaces the chart's.
A volume of the same name may hold something else, so the chart's is renamed.
*/}}
{{- define "inferbus.podLists" -}}
{{- $values := .values -}}
{{- $env := list (dict "name" "INFERBUS_CONFIG" "value" "/etc/inferbus/inferbus.yaml") -}}
{{- /* Or the old pods of a rollout would take the new config too, before any pod had proved ready with it. */ -}}
{{- if and (hasKey $values "reload") (not $values.reload) -}}
{{- $env = append $env (dict "name" "INFERBUS_WATCH" "value" "false") -}}
{{- end -}}
{{- with $values.kafkaSecret.propertiesKey -}}
{{- $env = append $env (dict "name" "INFERBUS_KAFKA_PROPERTIES" "value" (print "/etc/inferbus-kafka/" .)) -}}
{{- end -}}
{{- /* Model libraries cache under HOME, and PyTorch asks for the user's name, which the image may not know. */ -}}
{{- if .function -}}
{{- $env = concat $env (list (dict "name" "HOME" "value" "/tmp") (dict "name" "USER" "value" "inferbus")) -}}
{{- end -}}
{{- $config := dict "configMap" (dict "name" (include "inferbus.name" (dict "root" .root "component" ""))) -}}
{{- $folders := list
  (dict "name" "config" "source" $config "mount" (dict "mountPath" "/etc/inferbus" "readOnly" true))
  (dict "name" "scratch" "source" (dict "emptyDir" dict) "mount" (dict "mountPath" "/tmp")) -}}
{{- with $values.kafkaSecret.name -}}
{{- $secret := dict "secret" (dict "secretName" .) -}}
{{- $folders = append $folders (dict "name" "kafka" "source" $secret "mount" (dict "mountPath" "/etc/inferbus-kafka" "readOnly" true)) -}}
{{- end -}}

{{- $variables := list }}{{ range $values.env }}{{ $variables = append $variables .name }}{{ end -}}
{{- $paths := list }}{{ range $values.volumeMounts }}{{ $paths = append $paths (toString .mountPath | clean) }}{{ end -}}
{{- $names := list }}{{ range $values.volumes }}{{ $names = append $names .name }}{{ end -}}

{{- $kept := list }}{{ $mounts := list }}{{ $volumes := list -}}
{{- range concat $env (.env | default list) -}}
{{- if not (has .name $variables) }}{{ $kept = append $kept . }}{{ end -}}
{{- end -}}
{{- range concat $folders (.folders | default list) -}}
{{- $name := .name -}}
{{- range $names }}{{ if has $name $names }}{{ $name = print "inferbus-" $name }}{{ end }}{{ end -}}
{{- $volumes = append $volumes (merge (dict "name" $name) .source) -}}
{{- if not (has .mount.mountPath $paths) }}{{ $mounts = append $mounts (merge (dict "name" $name) .mount) }}{{ end -}}
{{- end -}}
{{- dict "env" (concat $kept $values.env) "mounts" (concat $mounts $values.volumeMounts) "volumes" (concat $volumes $values.volumes) | toJson -}}
{{- end -}}

{{/* As JSON, the settings and files whose change a running process does not take. Takes a part. */}}
{{- define "inferbus.needsRestart" -}}
{{- $config := .values.config -}}
{{- $kafka := $config.kafka | default dict -}}
{{- $fixed := list $config.tracing (pick $kafka "bootstrap" "prefix") -}}
{{- if has .root.Chart.Name (list "gateway" "batch-worker") -}}
{{- $fixed = append $fixed $kafka -}}
{{- else -}}
{{- range $name, $owner := merge dict ($config.models | default dict) ($config.pipelines | default dict) -}}
{{- if has $name $.args -}}
{{- $fixed = append $fixed (list (pick $owner "delivery" "dialect" "group" "processes") (dig "topics" "requests" "" $owner)) -}}
{{- range $owner.stages }}{{ $fixed = append $fixed (pick . "name" "delivery" "processes") }}{{ end -}}
{{- end -}}
{{- end -}}
{{- end -}}
{{- range $name, $text := .values.files }}{{ if hasSuffix ".py" $name }}{{ $fixed = append $fixed $text }}{{ end }}{{ end -}}
{{- toJson $fixed -}}
{{- end -}}

{{/* A part may also have `grace` and `preStop` in seconds, `serves` for one with probes, `usesApi`, `function`, and `env`, `folders` and `ports`. */}}
{{- define "inferbus.pod" -}}
{{- $values := .values -}}
{{- $lists := include "inferbus.podLists" . | fromJson -}}
{{- $sidecar := dict "securityContext" (omit $values.securityContext "readOnlyRootFilesystem") -}}
{{- $mounted := toYaml $values.config -}}
{{- with $values.files }}{{ $mounted = print $mounted (toJson .) }}{{ end -}}
{{- if $values.reload }}{{ $mounted = include "inferbus.needsRestart" . }}{{ end -}}
metadata:
  labels: {{ include "inferbus.labels" . | fromYaml | mergeOverwrite (deepCopy $values.podLabels) | toJson }}
  annotations: {{ merge (dict "checksum/config" (sha256sum $mounted)) $values.podAnnotations | toJson }}
spec:
  serviceAccountName: {{ include "inferbus.account" .root | quote }}
  automountServiceAccountToken: {{ .usesApi | default false }}
  # A Service named inferbus-http would otherwise set INFERBUS_HTTP_PORT.
  enableServiceLinks: false
  terminationGracePeriodSeconds: {{ add (.grace | default 30) (.preStop | default 0) }}
  securityContext: {{ toJson $values.podSecurityContext }}
  {{- range $name, $value := pick $values "imagePullSecrets" "nodeSelector" "tolerations" "affinity" "topologySpreadConstraints" }}
  {{- with $value }}
  {{ $name }}: {{ toJson . }}
  {{- end }}
  {{- end }}
  {{- with $values.modelServer }}
  initContainers:
    - {{ mergeOverwrite (dict "name" "model") (deepCopy $sidecar) (deepCopy .) (dict "restartPolicy" "Always") | toJson }}
  {{- end }}
  containers:
    - name: inferbus
      image: {{ print ($values.image.repository | default (print "inferbus-" .root.Chart.Name)) ":" ($values.image.tag | default .root.Chart.AppVersion) | quote }}
      imagePullPolicy: {{ $values.image.pullPolicy }}
      command: [inferbus]
      args: {{ concat .args $values.extraArgs | toJson }}
      {{- with $values.workingDir }}
      workingDir: {{ quote . }}
      {{- end }}
      env: {{ toJson $lists.env }}
      {{- with $values.existingSecret }}
      envFrom: [{secretRef: {name: {{ quote . }}}}]
      {{- end }}
      {{- if .serves }}
      ports: {{ prepend (.ports | default list) (dict "name" "metrics" "containerPort" 9464) | toJson }}
      {{- range $probe, $path := dict "startup" "/healthz" "liveness" "/healthz" "readiness" "/readyz" }}
      {{- $given := get $values.probes $probe | deepCopy }}
      {{- $usual := pick $given "exec" "tcpSocket" "grpc" | empty | ternary (dict "httpGet" (dict "path" $path "port" "metrics")) dict }}
      {{ $probe }}Probe: {{ merge $given $usual | toJson }}
      {{- end }}
      {{- end }}
      {{- with .preStop }}
      {{- /* The image's own program, since Kubernetes 1.29 has its `sleep` action turned off. */}}
      lifecycle: {preStop: {exec: {command: [sleep, {{ quote . }}]}}}
      {{- end }}
      resources: {{ toJson $values.resources }}
      securityContext: {{ toJson $values.securityContext }}
      volumeMounts: {{ toJson $lists.mounts }}
    {{- range $values.extraContainers }}
    - {{ hasKey . "securityContext" | ternary . (merge (deepCopy .) $sidecar) | toJson }}
    {{- end }}
  volumes: {{ toJson $lists.volumes }}
{{- end -}}
