{{- include "inferbus.mendValues" . }}
{{- $name := include "inferbus.chosen" (list . "pipelines") }}
{{- $pipeline := get .Values.config.pipelines $name }}
{{- $topics := include "inferbus.topics" (dict "config" .Values.config "name" $name "settings" $pipeline) | fromJson }}
{{- include "inferbus.shared" . }}

{{- $later := list }}
{{- $unknown := deepCopy .Values.stages }}
{{- range $index, $stage := $pipeline.stages }}
{{- $own := include "inferbus.text" $stage.name }}
{{- $given := dig $own dict $.Values.stages }}
{{- if $given.files }}
{{- fail (printf "stages.%s.files: all stages share one set of files; move them to the top-level `files`" $own) }}
{{- end }}
{{- if $index }}{{ $later = append $later (print $topics.stem ".stage." $own) }}{{ end }}
{{- $_ := unset $unknown $own }}
{{- include "inferbus.step" (dict
  "root" $ "settings" $pipeline "topics" $topics "step" $stage
  "isFirst" (eq $index 0) "isLast" (eq (add1 $index) (len $pipeline.stages))
  "values" (mergeOverwrite (deepCopy $.Values.AsMap) $given) "component" $own "args" (list "stage" $name $own)) }}
{{- end }}
{{- range keys $unknown }}
{{- fail (printf "stages.%s: the pipeline %s has no such stage" . $name) }}
{{- end }}

{{- include "inferbus.ownTopics" (dict "root" . "settings" $pipeline "topics" $topics "more" $later) }}
{{- $brief := dict "retention.ms" 3600000 "segment.ms" 3600000 }}
{{- include "inferbus.strimzi" (dict "root" . "topics" (list (print $topics.stem ".latency")) "config" $brief) }}
