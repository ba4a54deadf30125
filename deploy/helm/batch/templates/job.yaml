{{- define "batch.job" -}}
backoffLimit: {{ .values.backoffLimit }}
podFailurePolicy:
  rules:
    # The output is whole, and some of its rows are errors. Another pod would change nothing.
    - {action: FailJob, onExitCodes: {containerName: inferbus, operator: In, values: [3]}}
    - {action: Ignore, onPodConditions: [{type: DisruptionTarget, status: "True"}]}
template: {{- include "inferbus.pod" . | nindent 2 }}
    restartPolicy: Never
{{- end }}

{{- include "inferbus.mendValues" . }}
{{- if not (and .Values.name .Values.input .Values.output) }}
{{- fail "set name, input and output" }}
{{- end }}
{{- $claim := dict "persistentVolumeClaim" (dict "claimName" .Values.ledgerClaim) }}
{{- $ledger := empty .Values.ledgerClaim | ternary (dict "emptyDir" dict) $claim }}
{{- $jobName := dict "fieldRef" (dict "fieldPath" "metadata.labels['batch.kubernetes.io/job-name']") }}
{{- $args := list "batch" .Values.name "-i" .Values.input "-o" .Values.output "--ledger=/var/lib/inferbus/$(JOB_NAME)" "--resume" "--overwrite" }}
{{- with .Values.function }}{{ $args = append $args (print "--function=" .) }}{{ end }}
{{- with .Values.mlflow }}{{ $args = append $args (print "--mlflow=" .) }}{{ end }}
{{- $part := dict
  "root" . "values" .Values.AsMap "component" "" "args" $args "function" (or .Values.function .Values.mlflow)
  "env" (list (dict "name" "JOB_NAME" "valueFrom" $jobName))
  "folders" (list (dict "name" "ledger" "source" $ledger "mount" (dict "mountPath" "/var/lib/inferbus"))) }}
{{- include "inferbus.shared" . }}
---
apiVersion: batch/v1
{{- if .Values.schedule }}
kind: CronJob
{{ include "inferbus.metadata" $part }}
spec:
  schedule: {{ quote .Values.schedule }}
  concurrencyPolicy: Forbid
  jobTemplate:
    spec: {{- include "batch.job" $part | nindent 6 }}
{{- else }}
kind: Job
# A Job cannot be changed, so each revision has its own.
{{ include "inferbus.metadata" (dict "root" . "component" (toString .Release.Revision)) }}
spec: {{- include "batch.job" $part | nindent 2 }}
{{- end }}
{{- if .Values.blockEviction }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
{{ include "inferbus.metadata" $part }}
spec:
  minAvailable: 1
  selector:
    matchLabels: {{- include "inferbus.selector" $part | nindent 6 }}
{{- end }}
