{{- define "loglane.externalService" -}}
{{- $external := .root.Values.external -}}
{{- $hostname := dict "external-dns.alpha.kubernetes.io/hostname" (printf "%s.%s" .name $external.domain) -}}
apiVersion: v1
kind: Service
metadata:
  name: {{ .name }}
  labels: {{- include "loglane.labels" .root | nindent 4 }}
  annotations: {{- merge $hostname $external.annotations | toYaml | nindent 4 }}
spec:
  type: {{ $external.type }}
  {{- with $external.sourceRanges }}
  loadBalancerSourceRanges: {{ toJson . }}
  {{- end }}
{{- end }}

{{- if .Values.external.enabled }}
{{- $name := include "loglane.name" . }}
{{ include "loglane.externalService" (dict "root" . "name" (printf "%s-external" $name)) }}
  selector: {{- include "loglane.nodeLabels" . | nindent 4 }}
  ports:
    - {name: kafka, port: {{ .Values.external.port }}, targetPort: external}
    - {name: grpc, port: 9093, targetPort: grpc}
{{- range until (int .Values.replicas) }}
{{- $pod := printf "%s-%d" $name . }}
---
{{ include "loglane.externalService" (dict "root" $ "name" $pod) }}
  # A node leads partitions before it is ready, and while it waits to stop.
  publishNotReadyAddresses: true
  selector:
    statefulset.kubernetes.io/pod-name: {{ $pod }}
  ports:
    - {name: kafka, port: {{ $.Values.external.port }}, targetPort: external}
{{- end }}
{{- end }}
