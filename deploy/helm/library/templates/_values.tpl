{{/*
Helm reads `2024` as a number and `true` as a boolean, where Kubernetes wants text, and prints a million as 1e+06.
This mends the values in place, so every template file calls it first. Takes the context.
*/}}
{{- define "inferbus.mendValues" -}}
{{- include "inferbus.mendPart" (dict "values" .Values.AsMap "path" "") -}}
{{- range $name, $values := .Values.stages -}}
{{- include "inferbus.mendPart" (dict "values" $values "path" (print "stages." $name ".")) -}}
{{- end -}}
{{- end -}}

{{/* `config` is left as it is, since inferbus reads each of its scalars as text. */}}
{{- define "inferbus.mendPart" -}}
{{- range $key := omit .values "config" "stages" "global" "library" | keys | sortAlpha -}}
{{- include "inferbus.mend" (dict "in" $.values "key" $key "path" (print $.path $key) "isText" false) -}}
{{- end -}}
{{- end -}}

{{/* Mends what the map `in` has at `key`. Everything below one of these keys is text: the charts' own, then Kubernetes'. */}}
{{- define "inferbus.mend" -}}
{{- $isText := or .isText (has .key (list
  "cluster" "dns" "existingSecret" "extraArgs" "input" "kubernetes" "ledgerClaim" "output" "podAnnotations" "podLabels"
  "propertiesKey" "skip" "tokensSecret"
  "annotations" "args" "claimName" "command" "containerName" "image" "key" "labels" "matchLabels" "metadata" "name"
  "namespace" "namespaces" "nodeSelector" "path" "prefix" "secretName" "storageClassName" "subPath" "value" "values"
  "volumeAttributes" "volumeName")) -}}
{{- $value := get .in .key -}}
{{- if kindIs "map" $value -}}
  {{- range $key := keys $value | sortAlpha -}}
  {{- include "inferbus.mend" (dict "in" $value "key" $key "path" (print $.path "." $key) "isText" $isText) -}}
  {{- end -}}
{{- else if kindIs "slice" $value -}}
  {{- $items := list -}}
  {{- range $index, $item := $value -}}
  {{- $box := dict "item" $item -}}
  {{- include "inferbus.mend" (dict "in" $box "key" "item" "path" (printf "%s[%d]" $.path $index) "isText" $isText) -}}
  {{- $items = append $items $box.item -}}
  {{- end -}}
  {{- $_ := set .in .key $items -}}
{{- else if kindIs "float64" $value -}}
  {{- /* A float holds 15 digits for certain. */ -}}
  {{- if regexMatch "^-?[0-9]{1,15}$" (toJson $value) -}}
  {{- $_ := set .in .key (ternary (toJson $value) (int64 $value) $isText) -}}
  {{- else if $isText -}}
  {{- fail (printf "%s was read as the number %s, which may not be what you wrote (1.10 becomes 1.1); put it in quotes, or use --set-string" .path (toJson $value)) -}}
  {{- end -}}
{{- else if $isText -}}
  {{- if not (kindIs "invalid" $value) }}{{ $_ := set .in .key (include "inferbus.text" $value) }}{{ end -}}
{{- end -}}
{{- end -}}

{{/* A scalar as the ConfigMap spells it, or "" for null. */}}
{{- define "inferbus.text" -}}
{{- if kindIs "string" . }}{{ . }}{{ else if not (kindIs "invalid" .) }}{{ toJson . }}{{ end -}}
{{- end -}}
