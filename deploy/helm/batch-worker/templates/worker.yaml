{{- include "inferbus.mendValues" . }}
{{- $args := list "batch-worker" "--set=batches.http_host=0.0.0.0" "--http-port=9464" }}
{{- include "inferbus.shared" . }}
{{- include "inferbus.service" (dict "root" . "values" .Values.AsMap "component" "" "serves" true "args" $args) }}
