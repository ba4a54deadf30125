{{- include "inferbus.mendValues" . }}
{{- $args := list "gateway" "--host=0.0.0.0" "--port=8700" "--set=gateway.http_host=0.0.0.0" "--http-port=9464" }}
{{- $folders := list }}
{{- if eq (not .Values.tokensSecret) (not .Values.noAuth) }}
{{- fail "set tokensSecret to a Secret with the key tokens.yaml, or else noAuth: true if something else guards the gateway" }}
{{- else if .Values.noAuth }}
{{- $args = append $args "--no-auth" }}
{{- else }}
{{- $args = append $args "--tokens-file=/etc/inferbus-tokens/tokens.yaml" }}
{{- $secret := dict "secret" (dict "secretName" .Values.tokensSecret) }}
{{- $folders = list (dict "name" "tokens" "source" $secret "mount" (dict "mountPath" "/etc/inferbus-tokens" "readOnly" true)) }}
{{- end }}
{{- $part := dict
  "root" . "values" .Values.AsMap "component" "" "serves" true "args" $args "folders" $folders
  "preStop" (int .Values.preStopSeconds)
  "ports" (list (dict "name" "http" "containerPort" 8700)) }}
{{- include "inferbus.shared" . }}
{{- include "inferbus.service" $part }}
---
apiVersion: v1
kind: Service
{{ include "inferbus.metadata" (dict "root" . "component" "http" "name" (include "inferbus.serviceName" (dict "root" . "component" "http"))) }}
  annotations: {{ toJson .Values.service.annotations }}
spec:
  type: {{ .Values.service.type }}
  ports: [{name: http, port: {{ int .Values.service.port }}, targetPort: http}]
  selector: {{- include "inferbus.selector" $part | nindent 4 }}
