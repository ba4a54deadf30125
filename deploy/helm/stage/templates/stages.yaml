{{- include "inferbus.mendValues" . }}
{{- $name := include "inferbus.chosen" (list . "pipelines") }}
{{- $pipeline := get .Values.config.pipelines $name }}
{{- $topics := include "inferbus.topics" (dict "config" .Values.config "name" $name "settings" $pipeline) | fromJson }}
{{- include "inferbus.shared" . }}

{{- $all := $topics.all }}
{{- $unknown := deepCopy .Values.stages }}
{{- range $index, $stage := $pipeline.stages }}
{{- $own := include "inferbus.text" $stage.name }}
{{- $topic := eq $index 0 | ternary $topics.requests (print $topics.stem ".stage." $own) }}
{{- $group := eq $index 0 | ternary $topics.group (print $topics.group ".stage." $own) }}
{{- $all = append $all $topic | uniq }}
{{- $_ := unset $unknown $own }}
{{- include "inferbus.service" (dict
  "root" $ "values" (mergeOverwrite (deepCopy $.Values.AsMap) (dig $own dict $.Values.stages)) "component" $own
  "args" (list "stage" $name $own "--http-host=0.0.0.0" "--http-port=9464") "serves" true
  "grace" (include "inferbus.grace" $stage) "topic" $topic "group" $group) }}
{{- end }}
{{- range keys $unknown }}
{{- fail (printf "stages.%s: the pipeline %s has no such stage" . $name) }}
{{- end }}

{{- include "inferbus.strimzi" (dict "root" . "topics" $all) }}
{{- include "inferbus.operatorTopics" (dict "root" . "stem" $topics.stem) }}
{{- $brief := dict "retention.ms" 3600000 "segment.ms" 3600000 }}
{{- include "inferbus.strimzi" (dict "root" . "topics" (list (print $topics.stem ".latency")) "config" $brief) }}
