{{/* What a release has once: its config, and its service account. Takes the context. */}}
{{- define "inferbus.shared" -}}
{{- $part := dict "root" . "component" "" }}
---
apiVersion: v1
kind: ConfigMap
{{ include "inferbus.metadata" $part }}
data:
  inferbus.yaml: | {{- toYaml .Values.config | nindent 4 }}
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

{{/* A part may also have `grace`, `serves` for one with probes, `usesApi`, and `env`, `mounts` and `volumes`. */}}
{{- define "inferbus.pod" -}}
{{- $values := .values -}}
metadata:
  labels: {{ include "inferbus.labels" . | fromYaml | mergeOverwrite (deepCopy $values.podLabels) | toJson }}
  annotations: {{ merge (dict "checksum/config" (toYaml $values.config | sha256sum)) $values.podAnnotations | toJson }}
spec:
  serviceAccountName: {{ include "inferbus.account" .root | quote }}
  automountServiceAccountToken: {{ .usesApi | default false }}
  # A Service named inferbus-http would otherwise set INFERBUS_HTTP_PORT.
  enableServiceLinks: false
  terminationGracePeriodSeconds: {{ .grace | default 30 }}
  securityContext: {{ toJson $values.podSecurityContext }}
  {{- range $name, $value := pick $values "imagePullSecrets" "nodeSelector" "tolerations" "affinity" "topologySpreadConstraints" }}
  {{- with $value }}
  {{ $name }}: {{ toJson . }}
  {{- end }}
  {{- end }}
  {{- with $values.modelServer }}
  {{- $defaults := dict "name" "model" "securityContext" (omit $values.securityContext "readOnlyRootFilesystem") }}
  initContainers:
    - {{ mergeOverwrite (deepCopy $defaults) (deepCopy .) (dict "restartPolicy" "Always") | toJson }}
  {{- end }}
  containers:
    - name: inferbus
      image: {{ print ($values.image.repository | default (print "inferbus-" .root.Chart.Name)) ":" ($values.image.tag | default .root.Chart.AppVersion) | quote }}
      imagePullPolicy: {{ $values.image.pullPolicy }}
      command: [inferbus]
      args: {{ concat .args $values.extraArgs | toJson }}
      env:
        - {name: INFERBUS_CONFIG, value: /etc/inferbus/inferbus.yaml}
        {{- with $values.kafkaSecret.propertiesKey }}
        - {name: INFERBUS_KAFKA_PROPERTIES, value: "/etc/inferbus-kafka/{{ . }}"}
        {{- end }}
        {{- range concat (.env | default list) $values.env }}
        - {{ toJson . }}
        {{- end }}
      {{- with $values.existingSecret }}
      envFrom: [{secretRef: {name: {{ quote . }}}}]
      {{- end }}
      {{- if .serves }}
      ports: [{name: metrics, containerPort: 9464}]
      {{- range $probe, $path := dict "startup" "/healthz" "liveness" "/healthz" "readiness" "/readyz" }}
      {{ $probe }}Probe: {{ merge (get $values.probes $probe | deepCopy) (dict "httpGet" (dict "path" $path "port" "metrics")) | toJson }}
      {{- end }}
      {{- end }}
      resources: {{ toJson $values.resources }}
      securityContext: {{ toJson $values.securityContext }}
      volumeMounts:
        - {name: config, mountPath: /etc/inferbus, readOnly: true}
        - {name: scratch, mountPath: /tmp}
        {{- if $values.kafkaSecret.name }}
        - {name: kafka, mountPath: /etc/inferbus-kafka, readOnly: true}
        {{- end }}
        {{- range concat (.mounts | default list) $values.volumeMounts }}
        - {{ toJson . }}
        {{- end }}
    {{- range $values.extraContainers }}
    - {{ toJson . }}
    {{- end }}
  volumes:
    - {name: config, configMap: {name: {{ include "inferbus.name" (dict "root" .root "component" "") | quote }}}}
    - {name: scratch, emptyDir: {}}
    {{- with $values.kafkaSecret.name }}
    - {name: kafka, secret: {secretName: {{ quote . }}}}
    {{- end }}
    {{- range concat (.volumes | default list) $values.volumes }}
    - {{ toJson . }}
    {{- end }}
{{- end -}}
