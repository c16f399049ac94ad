{{- if .Values.security.certManager.enabled }}
{{- $root := printf "%s-self-signed" (include "loglane.name" .) }}
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: {{ $root }}
  labels: {{- include "loglane.labels" . | nindent 4 }}
spec:
  selfSigned: {}
{{- range $suffix, $hosts := include "loglane.certificates" . | fromYaml }}
{{- $name := printf "%s-%s" (include "loglane.name" $) $suffix }}
{{- /* Whoever has a certificate from the peers' authority is a node, so that is never a shared issuer. */}}
{{- $issuer := ternary $.Values.security.certManager.issuerRef dict (eq $suffix "tls") }}
{{- if not $issuer }}
{{- $issuer = dict "name" (printf "%s-ca" $name) }}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: {{ $issuer.name }}
  labels: {{- include "loglane.labels" $ | nindent 4 }}
spec:
  isCA: true
  commonName: {{ $issuer.name }}
  secretName: {{ $issuer.name }}
  duration: 87600h
  privateKey:
    algorithm: ECDSA
    # What the authority has signed stays valid when it is renewed.
    rotationPolicy: Never
  issuerRef:
    name: {{ $root }}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: {{ $issuer.name }}
  labels: {{- include "loglane.labels" $ | nindent 4 }}
spec:
  ca:
    secretName: {{ $issuer.name }}
{{- end }}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: {{ $name }}
  labels: {{- include "loglane.labels" $ | nindent 4 }}
spec:
  subject:
    organizations: [{{ $name }}]
  secretName: {{ $name }}
  dnsNames: {{ toJson $hosts }}
  usages: [digital signature, server auth{{ if eq $suffix "peer-tls" }}, client auth{{ end }}]
  privateKey:
    algorithm: ECDSA
  issuerRef: {{ toJson $issuer }}
{{- end }}
{{- end }}
