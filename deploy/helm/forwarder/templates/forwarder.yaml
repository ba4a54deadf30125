{{- include "inferbus.mendValues" . }}
{{- $name := include "inferbus.chosen" (list . "models") }}
{{- $model := get .Values.config.models $name }}
{{- $topics := include "inferbus.topics" (dict "config" .Values.config "name" $name "settings" $model) | fromJson }}

{{- $allowed := dig "allow" "callbacks" list $model | default list }}
{{- $urls := append $allowed (dig "hooks" "callback" "url" "" $model) | compact }}
{{- $hooks := concat (keys (dig "hooks" "custom" dict $model) | sortAlpha) (empty $urls | ternary list (list "callback")) }}
{{- $waiting := empty $allowed | ternary list (list "callback.waiting") }}
{{- $hosts := list }}
{{- range $urls }}{{ $hosts = append $hosts (regexReplaceAll "^[a-z]+://([^/?#]*@)?([^/?#]*).*" (lower .) "${2}") | uniq }}{{ end }}
{{- /* The forwarder reads the waiting topic if it exists, and makes it only for several hosts. */}}
{{- $waits := or .Values.strimzi.enabled (gt (len $hosts) 1) (contains "://*." (join " " $allowed)) }}

{{- include "inferbus.shared" . }}
{{- include "inferbus.service" (dict
  "root" . "values" .Values.AsMap "component" "" "serves" true
  "args" (list "forwarder" $name "--http-host=0.0.0.0" "--http-port=9464")
  "grace" (include "inferbus.grace" $model) "topic" $topics.requests "group" $topics.group
  "stem" $topics.stem "hooks" (concat $hooks (ternary $waiting list $waits))) }}

{{- $started := $model.track_started | empty | ternary list (list (print $topics.stem ".started")) }}
{{- include "inferbus.strimzi" (dict "root" . "topics" (concat $topics.all $started)) }}
{{- $owed := list (dig "hooks" "request_log" "" $model | include "inferbus.text") | compact }}
{{- range $hooks }}
{{- $owed = concat $owed (list (print $topics.stem ".hook." .) (print $topics.stem ".hook." . ".dead-letter")) }}
{{- end }}
{{- range $waiting }}
{{- $owed = append $owed (print $topics.stem ".hook." .) }}
{{- end }}
{{- include "inferbus.operatorTopics" (dict "root" . "stem" $topics.stem) }}
{{- include "inferbus.strimzi" (dict "root" . "topics" $owed "config" (dict "max.message.bytes" 16777216)) }}
