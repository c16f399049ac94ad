{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "loglane.name" . }}
  labels: {{- include "loglane.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "loglane.nodeLabels" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {{- include "loglane.nodeLabels" . | nindent 14 }}
      ports: [{port: peer}]
    # The chart's hooks, and commands run in a node's pod.
    - from:
        - podSelector:
            matchLabels: {{- include "loglane.labels" . | nindent 14 }}
      ports: [{port: grpc}]
    {{- /* An empty `from` would mean everyone. */}}
    {{- with .Values.networkPolicy.clients }}
    - from: {{- toYaml . | nindent 8 }}
      ports: [{port: kafka}, {port: grpc}, {port: http}]
    {{- end }}
    {{- with .Values.networkPolicy.scrapers }}
    - from: {{- toYaml . | nindent 8 }}
      ports: [{port: http}]
    {{- end }}
    {{- if .Values.external.enabled }}
    - ports: [{port: external}, {port: grpc}]
    {{- end }}
{{- end }}
