{{- include "inferbus.mendValues" . }}
{{- include "inferbus.shared" . }}
{{- include "inferbus.service" (dict
  "root" . "values" .Values.AsMap "component" "" "serves" true
  "args" (list "reloader" "--set=reloader.http_host=0.0.0.0" "--http-port=9464")) }}

{{- $stem := print (include "inferbus.prefix" .Values.config) ".fleets" }}
{{- $compact := dict "cleanup.policy" "compact" "segment.ms" 3600000 }}
{{- $partitions := dig "kafka" "partitions" 4 .Values.config }}
{{- $inOrder := list (print $stem ".discovery") (print $stem ".commands") (print $stem ".dead-letter") }}
{{- include "inferbus.strimzi" (dict "root" . "topics" $inOrder "partitions" 1) }}
{{- include "inferbus.strimzi" (dict "root" . "topics" (list (print $stem ".status")) "partitions" 1 "config" $compact) }}
{{- include "inferbus.strimzi" (dict "root" . "topics" (list (print $stem ".heartbeats")) "partitions" 1 "config" (dict "retention.ms" 3600000 "segment.ms" 3600000)) }}
{{- include "inferbus.strimzi" (dict "root" . "topics" (list (print $stem ".by-fleet")) "partitions" $partitions) }}
{{- include "inferbus.strimzi" (dict "root" . "topics" (list (print $stem "-state-changelog")) "partitions" $partitions "config" $compact) }}
