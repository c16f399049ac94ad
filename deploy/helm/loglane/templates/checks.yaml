{{- $replicas := int .Values.replicas }}
{{- if eq $replicas 2 }}
{{- fail "replicas must be 1, or 3 or more: two nodes need each other for a majority" }}
{{- end }}
{{- with include "loglane.runningReplicas" . | int }}
{{- if ne (eq . 1) (eq $replicas 1) }}
{{- fail (printf "replicas cannot go from %d to %d: a cluster keeps the pods that founded it, one or three" . $replicas) }}
{{- end }}
{{- end }}
{{- if and .Values.external.enabled (not .Values.external.domain) }}
{{- fail "external.enabled needs external.domain" }}
{{- end }}
{{- $security := .Values.security }}
{{- if not $security.enabled }}
{{- if or .Values.external.enabled $security.certManager.enabled $security.adminSecret $security.tlsSecret $security.peerTlsSecret }}
{{- fail "external access, cert-manager and secrets need security.enabled" }}
{{- end }}
{{- end }}
{{- if and $security.certManager.issuerRef (or $security.tlsSecret (not $security.certManager.enabled)) }}
{{- fail "security.certManager.issuerRef needs security.certManager.enabled, and no security.tlsSecret" }}
{{- end }}
