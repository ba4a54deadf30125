{{- include "inferbus.mendValues" . }}
{{- $discovery := .Values.discovery }}
{{- $args := list "discover" }}
{{- $namespaces := list }}
{{- range $fleet, $service := $discovery.kubernetes }}
{{- $service = contains "/" $service | ternary $service (print $.Release.Namespace "/" $service) }}
{{- $args = append $args (print "--kubernetes=" $fleet "=" $service) }}
{{- $namespaces = append $namespaces (splitList "/" $service | first) | uniq }}
{{- end }}
{{- range $fleet, $name := $discovery.dns }}
{{- $args = append $args (print "--dns=" $fleet "=" $name) }}
{{- end }}

{{- if or $discovery.kubernetes $discovery.dns $discovery.extraArgs }}
{{- $own := dict "replicas" 1 "resources" $discovery.resources "extraArgs" $discovery.extraArgs "extraContainers" list }}
{{- $values := deepCopy .Values.AsMap }}
{{- range $name, $value := $own }}{{ $_ := set $values $name $value }}{{ end }}
{{- include "inferbus.service" (dict "root" . "values" $values "component" "discovery" "args" $args "usesApi" (not (empty $namespaces))) }}
{{- end }}

{{- $role := print .Release.Namespace "-" .Release.Name "-discovery" }}
{{- range $namespaces }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: {{ quote $role }}, namespace: {{ quote . }}}
rules: [{apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: {{ quote $role }}, namespace: {{ quote . }}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ quote $role }}}
subjects: [{kind: ServiceAccount, name: {{ include "inferbus.account" $ | quote }}, namespace: {{ quote $.Release.Namespace }}}]
{{- end }}
