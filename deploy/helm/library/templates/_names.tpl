{{/*
Most templates take a "part": one Deployment or Job of a release.
  root       the chart's context
  values     its values
  component  its name within the release, or "" for the only one
  args       what follows `inferbus`
*/}}

{{- define "inferbus.name" -}}
{{- $name := list .root.Release.Name .component | compact | join "-" -}}
{{- include "inferbus.dnsName" $name -}}
{{- end -}}

{{/* A name that had to change gets a hash, so that two cannot become one. */}}
{{- define "inferbus.dnsName" -}}
{{- $safe := regexReplaceAll "[^a-z0-9]+" (lower .) "-" | trimAll "-" -}}
{{- if and (eq $safe .) (le (len .) 50) -}}
{{ . }}
{{- else -}}
{{ list (trunc 43 $safe | trimSuffix "-") (sha256sum . | trunc 6) | compact | join "-" }}
{{- end -}}
{{- end -}}

{{/* Unlike other names, a Service's must start with a letter. */}}
{{- define "inferbus.serviceName" -}}
{{- $name := include "inferbus.name" . -}}
{{- regexMatch "^[a-z]" $name | ternary $name (include "inferbus.dnsName" (print "inferbus." $name)) -}}
{{- end -}}

{{- define "inferbus.selector" -}}
app.kubernetes.io/name: inferbus-{{ .root.Chart.Name }}
app.kubernetes.io/instance: {{ .root.Release.Name | quote }}
app.kubernetes.io/component: {{ include "inferbus.dnsName" (.component | default .root.Chart.Name) | quote }}
{{- end -}}

{{- define "inferbus.labels" -}}
{{ include "inferbus.selector" . }}
app.kubernetes.io/part-of: inferbus
app.kubernetes.io/version: {{ .root.Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .root.Release.Service | quote }}
{{- end -}}

{{/* The part may have a `name` in place of the usual one, and more `labels`. */}}
{{- define "inferbus.metadata" -}}
metadata:
  name: {{ .name | default (include "inferbus.name" .) | quote }}
  namespace: {{ .root.Release.Namespace | quote }}
  labels: {{ mergeOverwrite (include "inferbus.labels" . | fromYaml) (.labels | default dict) | toJson }}
{{- end -}}

{{/* The name of the chosen model or pipeline. Takes the context, and "models" or "pipelines". */}}
{{- define "inferbus.chosen" -}}
{{- $values := (first .).Values -}}
{{- $all := get $values.config (last .) | default dict -}}
{{- $name := $values.name | default (eq (len $all) 1 | ternary (keys $all | first) "") -}}
{{- if not (hasKey $all $name) -}}
{{- fail (printf "describe one under config.%s, and if there are several, choose it with `name`" (last .)) -}}
{{- end -}}
{{ $name }}
{{- end -}}

{{/* Takes the config. */}}
{{- define "inferbus.prefix" -}}
{{ dig "kafka" "prefix" "" . | include "inferbus.text" | default "inferbus" }}
{{- end -}}

{{/* The names that a model or a pipeline has in Kafka, as JSON. Takes the config, the name and its settings. */}}
{{- define "inferbus.topics" -}}
{{- $stem := printf "%s.%s" (include "inferbus.prefix" .config) .name -}}
{{- $usual := dict "requests" (print $stem ".requests") "results" (print $stem ".results") -}}
{{- if eq (dig "dialect" "" .settings) "mlserver" -}}
{{- $usual = dict "requests" "mlserver-input" "results" "mlserver-output" -}}
{{- else if eq (dig "dialect" "" .settings) "seldon-v2" -}}
{{- $model := printf "seldon.%s.model.%s" (dig "seldon" "namespace" "default" .settings | include "inferbus.text") .name -}}
{{- $usual = dict "requests" (print $model ".inputs") "results" (print $model ".outputs") -}}
{{- end -}}
{{- $given := dict -}}
{{- range $role, $topic := .settings.topics }}{{ $_ := set $given $role (include "inferbus.text" $topic) }}{{ end -}}
{{- $topics := merge $given $usual (dict "dead_letter" (print $stem ".dead-letter")) -}}
{{- $all := concat (values $topics | sortAlpha) (.settings.flat_rows | empty | ternary list (list (print $stem ".rows"))) -}}
{{- dict "stem" $stem "group" (include "inferbus.text" .settings.group | default $stem) "requests" $topics.requests "all" $all | toJson -}}
{{- end -}}

{{/* As JSON, the topic settings that a name's `retention` calls for. Strimzi would undo those that the service makes. */}}
{{- define "inferbus.retention" -}}
{{- $config := dict -}}
{{- with .settings.retention -}}
{{- if and $.root.Values.strimzi.enabled (contains "${" .) -}}
{{- fail "give retention as a plain duration, since the topics' settings are made from it" -}}
{{- end -}}
{{- $unit := get (dict "ms" 1 "s" 1000 "m" 60000 "h" 3600000 "d" 86400000) (regexFind "[a-z]*$" .) -}}
{{- $ms := mulf (regexFind "^[0-9.]+" .) $unit | int64 -}}
{{- $config = dict "retention.ms" (toString $ms) "segment.ms" (max (div $ms 10) (min $ms 600000) | toString) -}}
{{- end -}}
{{- toJson $config -}}
{{- end -}}

{{/* Seconds that a step needs to stop: its drain, and then time to write and commit. */}}
{{- define "inferbus.grace" -}}
{{- $drain := dig "drain_timeout" "20s" . | toString -}}
{{- $unit := get (dict "ms" 0.001 "s" 1 "m" 60 "h" 3600 "d" 86400 "" 0) (regexFind "[a-z]*$" $drain) -}}
{{- if contains "${" $drain -}}
{{- fail "give drain_timeout as a plain duration, since the pod's grace period is made from it" -}}
{{- end -}}
{{- mulf (regexFind "^[0-9.]+" $drain) $unit | ceil | add 20 -}}
{{- end -}}
