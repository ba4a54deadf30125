{{/* What models and pipelines share. Each template takes `root`, the `settings` of one, and its `topics`. */}}

{{/* As JSON: the hooks' `names`, the `parts` that have a topic, and those of them that are `read`. */}}
{{- define "inferbus.hooks" -}}
{{- $allowed := dig "allow" "callbacks" list .settings | default list -}}
{{- $urls := append $allowed (dig "hooks" "callback" "url" "" .settings) | compact -}}
{{- $names := concat (keys (dig "hooks" "custom" dict .settings) | sortAlpha) (empty $urls | ternary list (list "callback")) -}}
{{- $parts := concat $names (empty $allowed | ternary list (list "callback.waiting")) -}}
{{- $hosts := list -}}
{{- range $urls }}{{ $hosts = append $hosts (regexReplaceAll "^[a-z]+://([^/?#]*@)?([^/?#]*).*" (lower .) "${2}") | uniq }}{{ end -}}
{{- /* A service reads the waiting topic if it exists, and makes it only for several hosts. */ -}}
{{- $waits := or .root.Values.strimzi.enabled (gt (len $hosts) 1) (contains "://*." (join " " $allowed)) -}}
{{- dict "names" $names "parts" $parts "read" (ternary $parts $names $waits) | toJson -}}
{{- end -}}

{{/* As JSON: what each queue but the default one adds to a topic's name. */}}
{{- define "inferbus.queues" -}}
{{- $suffixes := list -}}
{{- range without (keys (.settings.queues | default dict) | sortAlpha) "default" }}{{ $suffixes = append $suffixes (print "." .) }}{{ end -}}
{{- toJson $suffixes -}}
{{- end -}}

{{/*
As JSON, what one step reads. It also takes its `component`, the `step`'s own settings, and `isFirst` and `isLast`.
The first step reads the source, and the last calls the hooks.
*/}}
{{- define "inferbus.reader" -}}
{{- $suffix := ternary "" (print ".stage." .component) .isFirst -}}
{{- dict "topic" (ternary .topics.requests (print .topics.stem $suffix) .isFirst)
  "group" (print .topics.group $suffix) "groupSuffix" $suffix "stem" .topics.stem
  "queues" (include "inferbus.queues" . | fromJsonArray) "source" (ternary .settings.source dict .isFirst)
  "hooks" (ternary (include "inferbus.hooks" . | fromJson).read list .isLast) | toJson -}}
{{- end -}}

{{/* As JSON: the settings of a step, and those of all the branches and variants within it. */}}
{{- define "inferbus.callees" -}}
{{- $all := list . -}}
{{- range concat (.parallel | default list) (values (.variants | default dict)) -}}
{{- $all = include "inferbus.callees" . | fromJsonArray | concat $all -}}
{{- end -}}
{{- toJson $all -}}
{{- end -}}

{{/* A forwarder or a stage. It also takes a part's `values` and `args`, and may have `others` that its pods serve too. */}}
{{- define "inferbus.step" -}}
{{- $function := "" }}{{ $grace := 0 }}{{ $readers := list -}}
{{- range prepend (.others | default list) . -}}
{{- range include "inferbus.callees" .step | fromJsonArray }}{{ $function = or $function .function .mlflow }}{{ end -}}
{{- $grace = include "inferbus.grace" .step | atoi | max $grace -}}
{{- $readers = include "inferbus.reader" . | fromJson | append $readers -}}
{{- end -}}
{{- include "inferbus.service" (dict
  "root" .root "values" .values "component" .component "serves" true
  "args" (concat .args (list "--http-host=0.0.0.0" "--http-port=9464"))
  "grace" $grace "function" $function "readers" $readers) -}}
{{- end -}}

{{/* The KafkaTopics. It may also take `more` request topics, of later stages. */}}
{{- define "inferbus.ownTopics" -}}
{{- $stem := .topics.stem -}}
{{- $hooks := include "inferbus.hooks" . | fromJson -}}
{{- $logs := list (dig "hooks" "request_log" "" .settings | include "inferbus.text") | compact }}{{ $owed := list -}}
{{- range $hooks.parts }}{{ $owed = append $owed (print $stem ".hook." .) }}{{ end -}}
{{- range $hooks.names }}{{ $owed = append $owed (print $stem ".hook." . ".dead-letter") }}{{ end -}}

{{- $plain := concat .topics.all (.more | default list) -}}
{{- range $topic := prepend (.more | default list) .topics.requests -}}
{{- range include "inferbus.queues" $ | fromJsonArray }}{{ $plain = append $plain (print $topic .) }}{{ end -}}
{{- end -}}
{{- range .settings.stages | default (list .settings) -}}
{{- range include "inferbus.callees" . | fromJsonArray }}{{ if hasKey . "shadow" }}{{ $plain = append $plain (print $stem ".shadow") }}{{ end }}{{ end -}}
{{- range include "inferbus.callees" . | fromJsonArray }}{{ if eq (toString .protocol) "openai" }}{{ $plain = append $plain (print $stem ".usage") }}{{ end }}{{ end -}}
{{- end -}}
{{- if .settings.track_started }}{{ $plain = append $plain (print $stem ".started") }}{{ end -}}
{{- /* Unless the source says whether it is a table, only the service can find out, so it makes the emitted topics. */ -}}
{{- $isTable := empty .settings.source | ternary false (.settings.source | default dict).table | toString | lower -}}
{{- with .settings.source }}{{ if and .envelope (kindIs "invalid" .table) }}{{ $isTable = "true" }}{{ end }}{{ end -}}
{{- $emits := .settings.emit | default list }}{{ $tables := list }}{{ $emitted := list -}}
{{- range kindIs "map" $emits | ternary (list $emits) $emits -}}
{{- $keepsKey := and (contains "ok" (toString (.status | default "ok"))) (eq (trim (.key | default "key")) "key") -}}
{{- $deletes := kindIs "invalid" .tombstones | ternary $keepsKey (eq (toString .tombstones) "true") -}}
{{- if and $deletes (eq $isTable "true") }}{{ $tables = append $tables (include "inferbus.text" .topic) }}
{{- else if has $isTable (list "true" "false") }}{{ $emitted = append $emitted (include "inferbus.text" .topic) }}{{ end -}}
{{- end -}}
{{- range $tables }}{{ $emitted = without $emitted . }}{{ end -}}

{{- /* Strimzi would take over the source's partitions and config, even if it were named here only by mistake. */ -}}
{{- $source := (.settings.source | default dict).topic | include "inferbus.text" -}}
{{- $bounded := include "inferbus.retention" . | fromJson }}{{ $roomy := dict "max.message.bytes" 16777216 }}
{{- include "inferbus.strimzi" (dict "root" .root "topics" (without $emitted $source)) }}
{{- include "inferbus.strimzi" (dict "root" .root "topics" (without $plain $source) "config" $bounded) }}
{{- include "inferbus.strimzi" (dict "root" .root "topics" (without $logs $source) "config" $roomy) }}
{{- include "inferbus.strimzi" (dict "root" .root "topics" (without $owed $source) "config" (merge dict $roomy $bounded)) }}
{{- $asTable := dict "cleanup.policy" "compact" "delete.retention.ms" 1209600000 }}
{{- include "inferbus.strimzi" (dict "root" .root "topics" (without $tables $source) "config" $asTable) }}
{{- $compact := dict "cleanup.policy" "compact" "segment.ms" 3600000 }}
{{- include "inferbus.strimzi" (dict "root" .root "topics" (list (print $stem ".control")) "partitions" 1 "config" $compact) }}
{{- $last := .settings.stages | default (list .settings) | last }}{{ $streams := false }}
{{- range prepend (values ($last.variants | default dict)) $last }}{{ if eq (toString .protocol) "openai" }}{{ $streams = true }}{{ end }}{{ end }}
{{- if $streams }}
{{- $kept := min 600000 (get $bounded "retention.ms" | default 600000) | toString }}
{{- include "inferbus.strimzi" (dict "root" .root "topics" (list (print $stem ".chunks")) "partitions" 1 "config" (dict "retention.ms" $kept "segment.ms" $kept)) }}
{{- end }}
{{- $isExact := false }}
{{- range .settings.stages | default (list .settings) }}{{ if eq (toString .delivery) "exactly-once" }}{{ $isExact = true }}{{ end }}{{ end }}
{{- if $isExact }}
{{- $often := dict "cleanup.policy" "compact" "segment.ms" 600000 }}
{{- include "inferbus.strimzi" (dict "root" .root "topics" (list (print $stem ".checkpoints")) "partitions" 1 "config" $often) }}
{{- end }}
{{- include "inferbus.strimzi" (dict "root" .root "topics" (list (print $stem ".replayed")) "partitions" 1 "config" (dict "retention.ms" -1)) }}
{{- end -}}
