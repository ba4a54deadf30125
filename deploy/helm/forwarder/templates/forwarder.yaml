{{- include "inferbus.mendValues" . }}
{{- $name := include "inferbus.chosen" (list . "models") }}
{{- $model := get .Values.config.models $name }}
{{- $topics := include "inferbus.topics" (dict "config" .Values.config "name" $name "settings" $model) | fromJson }}
{{- include "inferbus.shared" . }}
{{- include "inferbus.service" (dict
  "root" . "values" .Values.AsMap "component" "" "serves" true
  "args" (list "forwarder" $name "--http-host=0.0.0.0" "--http-port=9464")
  "grace" (include "inferbus.grace" $model) "topic" $topics.requests "group" $topics.group) }}

{{- $started := $model.track_started | empty | ternary list (list (print $topics.stem ".started")) }}
{{- include "inferbus.strimzi" (dict "root" . "topics" (concat $topics.all $started)) }}
{{- $owed := list (dig "hooks" "request_log" "" $model | include "inferbus.text") | compact }}
{{- range keys (dig "hooks" "custom" dict $model) | sortAlpha }}
{{- $owed = concat $owed (list (print $topics.stem ".hook." .) (print $topics.stem ".hook." . ".dead-letter")) }}
{{- end }}
{{- if or (dig "hooks" "callback" "url" "" $model) (dig "allow" "callbacks" list $model) }}
{{- $owed = concat $owed (list (print $topics.stem ".hook.callback") (print $topics.stem ".hook.callback.dead-letter")) }}
{{- end }}
{{- if dig "allow" "callbacks" list $model }}
{{- $owed = append $owed (print $topics.stem ".hook.callback.waiting") }}
{{- end }}
{{- include "inferbus.operatorTopics" (dict "root" . "stem" $topics.stem) }}
{{- include "inferbus.strimzi" (dict "root" . "topics" $owed "config" (dict "max.message.bytes" 16777216)) }}
