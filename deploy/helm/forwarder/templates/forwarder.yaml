{{- include "inferbus.mendValues" . }}
{{- $name := include "inferbus.chosen" (list . "models") }}
{{- $model := get .Values.config.models $name }}
{{- $topics := include "inferbus.topics" (dict "config" .Values.config "name" $name "settings" $model) | fromJson }}

{{- include "inferbus.shared" . }}
{{- include "inferbus.step" (dict
  "root" . "settings" $model "topics" $topics "step" $model "isFirst" true "isLast" true
  "values" .Values.AsMap "component" "" "args" (list "forwarder" $name)) }}
{{- include "inferbus.ownTopics" (dict "root" . "settings" $model "topics" $topics) }}
