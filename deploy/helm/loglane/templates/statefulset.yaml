{{- $name := include "loglane.name" . }}
{{- $secure := .Values.security.enabled }}
{{- $scheme := ternary "HTTPS" "HTTP" $secure }}
{{- $any := ternary "[::]" "0.0.0.0" .Values.ipv6 }}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
  labels: {{- include "loglane.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  serviceName: {{ $name }}-nodes
  # No founder is ready before all of them are up.
  podManagementPolicy: Parallel
  minReadySeconds: {{ .Values.restart.pauseSeconds }}
  persistentVolumeClaimRetentionPolicy:
    whenDeleted: Retain
    whenScaled: Retain
  selector:
    matchLabels: {{- include "loglane.nodeLabels" . | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (include "loglane.nodeLabels" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      {{- include "loglane.pod" . | nindent 6 }}
      terminationGracePeriodSeconds: {{ add .Values.restart.waitSeconds 30 }}
      {{- with .Values.affinity }}
      affinity: {{- toYaml . | nindent 8 }}
      {{- end }}
      topologySpreadConstraints:
        {{- range $key, $rule := dict "topology.kubernetes.io/zone" .Values.spread.zones "kubernetes.io/hostname" .Values.spread.machines }}
        - topologyKey: {{ $key }}
          maxSkew: 1
          whenUnsatisfiable: {{ $rule }}
          labelSelector:
            matchLabels: {{- include "loglane.nodeLabels" $ | nindent 14 }}
        {{- end }}
      containers:
        - name: loglane
          {{- include "loglane.container" . | nindent 10 }}
          args:
            - serve
            - --ordinal=$(ORDINAL)
            - --data-dir=/var/lib/loglane/data
            - --peers={{ include "loglane.founders" . }}
            {{- if gt (int .Values.replicas) 1 }}
            - --join={{ include "loglane.host" . }}:9094
            {{- end }}
            - --kafka-listen={{ $any }}:9092
            - --grpc-listen={{ $any }}:9093
            - --peer-listen={{ $any }}:9094
            - --http-listen={{ $any }}:9095
            - --peer-advertise=$(POD).{{ include "loglane.podDomain" . }}:9094
            {{- if .Values.external.enabled }}
            - --kafka-listeners=external={{ $any }}:9192
            - --kafka-advertised-listeners=external=$(POD).{{ .Values.external.domain }}:{{ .Values.external.port }}
            {{- end }}
            {{- if $secure }}
            - --tls-cert=/etc/loglane/tls/tls.crt
            - --tls-key=/etc/loglane/tls/tls.key
            - --peer-tls-ca=/etc/loglane/peer-tls/ca.crt
            - --peer-tls-cert=/etc/loglane/peer-tls/tls.crt
            - --peer-tls-key=/etc/loglane/peer-tls/tls.key
            - --super-users=/etc/loglane/admin/super-users
            {{- else }}
            - --insecure
            {{- end }}
            - --stop-wait={{ .Values.restart.waitSeconds }}
            - {{ printf "--log=%s" .Values.log.filter | quote }}
          env:
            - name: POD
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: ORDINAL
              valueFrom: {fieldRef: {fieldPath: "metadata.labels['apps.kubernetes.io/pod-index']"}}
            # Empty, and so no rack, where Kubernetes does not copy this label from the machine.
            - name: ZONE
              valueFrom: {fieldRef: {fieldPath: "metadata.labels['topology.kubernetes.io/zone']"}}
            - name: LOGLANE_SET
              value: {{ printf "broker.rack=$(ZONE)%s" (include "loglane.settings" (dict "prefix" "" "settings" .Values.settings)) | quote }}
            - name: LOGLANE_LOG_FORMAT
              value: {{ .Values.log.format }}
            {{- include "loglane.commandEnv" . | nindent 12 }}
            {{- with .Values.env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: kafka, containerPort: 9092}
            - {name: grpc, containerPort: 9093}
            - {name: peer, containerPort: 9094}
            - {name: http, containerPort: 9095}
            {{- if .Values.external.enabled }}
            - {name: external, containerPort: 9192}
            {{- end }}
          readinessProbe:
            httpGet: {path: /readyz, port: http, scheme: {{ $scheme }}}
            periodSeconds: 2
            timeoutSeconds: 5
          # It answers from the start, also during recovery, so no startup probe is needed.
          livenessProbe:
            httpGet: {path: /healthz, port: http, scheme: {{ $scheme }}}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          resources: {{- toYaml .Values.resources | nindent 12 }}
          volumeMounts:
            - {name: data, mountPath: /var/lib/loglane}
            {{- if $secure }}
            {{- range list "tls" "peer-tls" "admin" }}
            - {name: {{ . }}, mountPath: /etc/loglane/{{ . }}, readOnly: true}
            {{- end }}
            {{- end }}
      {{- if $secure }}
      volumes:
        - name: tls
          secret: {secretName: {{ include "loglane.tlsSecret" . }}, defaultMode: 0440}
        - name: peer-tls
          secret: {secretName: {{ include "loglane.peerTlsSecret" . }}, defaultMode: 0440}
        - name: admin
          secret: {secretName: {{ include "loglane.adminSecret" . }}, defaultMode: 0440}
      {{- end }}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.storage.className }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests:
            storage: {{ .Values.storage.size }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $name }}
  labels: {{- include "loglane.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "loglane.nodeLabels" . | nindent 6 }}
