{{- /* The upgrade that lowers the replica count goes ahead only once the pods that it removes hold nothing. */}}
{{- if gt (include "loglane.runningReplicas" . | int) (int .Values.replicas) }}
{{- $command := list "cluster" "decommission" "--from-ordinal" (toString .Values.replicas) }}
{{ include "loglane.job" (dict "root" . "name" "drain" "hook" "pre-upgrade" "retries" 1 "commands" (list $command)) }}
{{- end }}
