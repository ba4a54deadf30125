{{- include "inferbus.mendValues" . }}
{{- if and .Values.name .Values.names }}{{ fail "give `name` or `names`, but not both" }}{{ end }}
{{- $names := list }}{{ $steps := list }}
{{- range .Values.names }}{{ $names = append $names (include "inferbus.text" .) | uniq }}{{ end }}
{{- if not $names }}{{ $names = list (include "inferbus.chosen" (list . "models")) }}{{ end }}
{{- range $name := $names }}
{{- $model := get ($.Values.config.models | default dict) $name | required (printf "config.models has no %s" $name) }}
{{- $topics := include "inferbus.topics" (dict "config" $.Values.config "name" $name "settings" $model) | fromJson }}
{{- $steps = append $steps (dict
  "root" $ "settings" $model "topics" $topics "step" $model "isFirst" true "isLast" true "component" "") }}
{{- end }}

{{- include "inferbus.shared" . }}
{{- $first := first $steps }}
{{- $_ := set $first "values" .Values.AsMap }}
{{- $_ := set $first "args" (prepend $names "forwarder") }}
{{- $_ := set $first "others" (rest $steps) }}
{{- include "inferbus.step" $first }}
{{- range $steps }}
{{- include "inferbus.ownTopics" . }}
{{- end }}
