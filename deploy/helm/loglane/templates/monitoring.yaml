{{- $name := include "loglane.name" . }}
{{- $labels := merge (include "loglane.labels" . | fromYaml) .Values.monitoring.labels }}
{{- $secret := dict "root" . "name" (printf "%s-prometheus" $name) }}
{{- if .Values.monitoring.serviceMonitor }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ $name }}
  labels: {{- toYaml $labels | nindent 4 }}
spec:
  jobLabel: app.kubernetes.io/instance
  # The headless service, which has the pods that are not ready too.
  selector:
    matchLabels: {{- include "loglane.nodeLabels" . | nindent 6 }}
  endpoints:
    - port: http
      interval: {{ .Values.monitoring.interval }}
      relabelings:
        - sourceLabels: [__meta_kubernetes_pod_name]
          targetLabel: instance
      {{- if .Values.security.enabled }}
      scheme: https
      tlsConfig:
        serverName: {{ include "loglane.host" . }}
        ca:
          secret: {name: {{ include "loglane.tlsSecret" . }}, key: ca.crt}
      basicAuth:
        username: {name: {{ $secret.name }}, key: username}
        password: {name: {{ $secret.name }}, key: password}
---
{{ include "loglane.secret" $secret }}
data:
  username: {{ b64enc "prometheus" }}
  password: {{ include "loglane.password" $secret | b64enc }}
---
{{- $user := list "user" "set" "prometheus" "--file" "/etc/loglane/password" }}
{{- $acl := list "acl" "add" "--principal" "prometheus" "--operation" "describe" "--cluster" }}
{{ include "loglane.job" (dict "root" . "name" "prometheus" "hook" "post-install,post-upgrade" "retries" 3 "commands" (list $user $acl) "passwordSecret" $secret.name) }}
      {{- end }}
{{- end }}
{{- if .Values.monitoring.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ $name }}
  labels: {{- toYaml $labels | nindent 4 }}
spec: {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}-dashboard
  labels: {{- merge (dict "grafana_dashboard" "1") $labels | toYaml | nindent 4 }}
data:
  loglane.json: {{ .Files.Get "files/dashboard.json" | toJson }}
{{- end }}
