{{/* Short enough for the suffixes that this chart and Kubernetes add. */}}
{{- define "loglane.name" -}}
{{- ternary .Release.Name (printf "%s-loglane" .Release.Name) (contains "loglane" .Release.Name) | trunc 46 | trimSuffix "-" -}}
{{- end }}

{{- define "loglane.labels" -}}
app.kubernetes.io/name: loglane
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "loglane.nodeLabels" -}}
{{ include "loglane.labels" . }}
app.kubernetes.io/component: node
{{- end }}

{{/* The name of the service in front of all ready nodes. */}}
{{- define "loglane.host" -}}
{{ include "loglane.name" . }}.{{ .Release.Namespace }}.svc.{{ .Values.clusterDomain }}
{{- end }}

{{/* The domain in which each pod has its name. */}}
{{- define "loglane.podDomain" -}}
{{ include "loglane.name" . }}-nodes.{{ .Release.Namespace }}.svc.{{ .Values.clusterDomain }}
{{- end }}

{{/* The first three pods found the cluster, whatever its size, so that scaling restarts no pod. */}}
{{- define "loglane.founders" -}}
{{- range $ordinal := until (int (min .Values.replicas 3)) -}}
{{ if $ordinal }},{{ end }}{{ $ordinal }}={{ include "loglane.name" $ }}-{{ $ordinal }}.{{ include "loglane.podDomain" $ }}:9094
{{- end -}}
{{- end }}

{{/* The replicas of the release as it runs, or nothing. */}}
{{- define "loglane.runningReplicas" -}}
{{- dig "spec" "replicas" "" (lookup "apps/v1" "StatefulSet" .Release.Namespace (include "loglane.name" .)) -}}
{{- end }}

{{- define "loglane.adminSecret" -}}
{{ .Values.security.adminSecret | default (printf "%s-admin" (include "loglane.name" .)) }}
{{- end }}

{{- define "loglane.tlsSecret" -}}
{{ .Values.security.tlsSecret | default (printf "%s-tls" (include "loglane.name" .)) }}
{{- end }}

{{- define "loglane.peerTlsSecret" -}}
{{ .Values.security.peerTlsSecret | default (printf "%s-peer-tls" (include "loglane.name" .)) }}
{{- end }}

{{/* The names in each certificate that the user has not supplied, by the suffix of its secret. */}}
{{- define "loglane.certificates" -}}
{{- $name := include "loglane.name" . -}}
{{- $inside := list (include "loglane.host" .) (printf "*.%s" (include "loglane.podDomain" .)) -}}
{{- if not .Values.security.peerTlsSecret }}
peer-tls: {{ toJson $inside }}
{{- end }}
{{- if not .Values.security.tlsSecret }}
{{- $short := list $name (printf "%s.%s" $name .Release.Namespace) (printf "%s.%s.svc" $name .Release.Namespace) "localhost" }}
{{- $outside := ternary (list (printf "*.%s" .Values.external.domain)) list .Values.external.enabled }}
tls: {{ concat $inside $short $outside | toJson }}
{{- end }}
{{- end }}

{{/* NAME=VALUE on each line. `--set settings.num.partitions=4` makes a nested map, and YAML's numbers are floats. */}}
{{- define "loglane.settings" -}}
{{- range $key, $value := .settings }}
{{- if kindIs "map" $value }}
{{- include "loglane.settings" (dict "prefix" (printf "%s%s." $.prefix $key) "settings" $value) }}
{{- else }}
{{ $.prefix }}{{ $key }}={{ ternary $value (toJson $value) (kindIs "string" $value) }}
{{- end }}
{{- end }}
{{- end }}

{{/* What all of the chart's pods have in their spec. */}}
{{- define "loglane.pod" -}}
automountServiceAccountToken: false
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile:
    type: RuntimeDefault
{{- with .Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- range $key, $value := pick .Values "nodeSelector" "tolerations" "priorityClassName" }}
{{- if $value }}
{{ $key }}: {{ toJson $value }}
{{- end }}
{{- end }}
{{- end }}

{{/* What all of its containers have. */}}
{{- define "loglane.container" -}}
image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
  {{- /* Not for the whole pod: a sidecar or a debugging container needs other calls. */}}
  {{- with .Values.seccompProfile }}
  seccompProfile:
    type: Localhost
    localhostProfile: {{ quote . }}
  {{- end }}
{{- end }}

{{/* With these the `loglane` commands reach the cluster as admin. */}}
{{- define "loglane.commandEnv" -}}
- name: LOGLANE_SERVER
  value: {{ include "loglane.host" . }}:9093
{{- if .Values.security.enabled }}
- name: LOGLANE_CA_FILE
  value: /etc/loglane/tls/ca.crt
- name: LOGLANE_USER
  value: admin
- name: LOGLANE_PASSWORD_FILE
  value: /etc/loglane/admin/password
{{- end }}
{{- end }}

{{/* A hook that runs `commands` in order. The secrets that it names must exist by then. */}}
{{- define "loglane.job" -}}
{{- $root := .root -}}
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ include "loglane.name" $root }}-{{ .name }}
  labels: {{- include "loglane.labels" $root | nindent 4 }}
  annotations:
    helm.sh/hook: {{ .hook }}
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: {{ .retries }}
  template:
    metadata:
      labels:
        {{- include "loglane.labels" $root | nindent 8 }}
        app.kubernetes.io/component: hook
    spec:
      restartPolicy: Never
      {{- include "loglane.pod" $root | nindent 6 }}
      {{- $last := sub (len .commands) 1 }}
      {{- range $index, $command := .commands }}
      {{- if eq $index $last }}
      containers:
      {{- else if eq $index 0 }}
      initContainers:
      {{- end }}
        - name: {{ first $command }}
          {{- include "loglane.container" $root | nindent 10 }}
          args: {{ concat $command (list "--timeout" "2m") | toJson }}
          env: {{- include "loglane.commandEnv" $root | nindent 12 }}
          resources:
            requests: {cpu: 10m, memory: 64Mi}
            limits: {memory: 64Mi}
          {{- if $root.Values.security.enabled }}
          volumeMounts:
            - {name: secrets, mountPath: /etc/loglane, readOnly: true}
          {{- end }}
      {{- end }}
      {{- if $root.Values.security.enabled }}
      volumes:
        - name: secrets
          projected:
            defaultMode: 0440
            sources:
              - secret:
                  name: {{ include "loglane.tlsSecret" $root }}
                  items: [{key: ca.crt, path: tls/ca.crt}]
              - secret:
                  name: {{ include "loglane.adminSecret" $root }}
                  items: [{key: password, path: admin/password}]
              {{- with .passwordSecret }}
              - secret:
                  name: {{ . }}
                  items: [{key: password, path: password}]
              {{- end }}
      {{- end }}
{{- end }}

{{/* The head of a generated secret. It outlives the release, as the volumes do. */}}
{{- define "loglane.secret" -}}
apiVersion: v1
kind: Secret
metadata:
  name: {{ .name }}
  labels: {{- include "loglane.labels" .root | nindent 4 }}
  annotations:
    helm.sh/resource-policy: keep
{{- end }}

{{/* The password that the secret `name` already has, or else a new one. */}}
{{- define "loglane.password" -}}
{{- dig "data" "password" "" (lookup "v1" "Secret" .root.Release.Namespace .name) | b64dec | default (randAlphaNum 32) -}}
{{- end }}
