{{- if and .Values.security.enabled (not .Values.security.adminSecret) }}
{{- $secret := dict "root" . "name" (include "loglane.adminSecret" .) }}
{{- $password := include "loglane.password" $secret }}
{{ include "loglane.secret" $secret }}
data:
  password: {{ b64enc $password }}
  super-users: {{ printf "admin:%s\n" $password | b64enc }}
{{- end }}

{{- if and .Values.security.enabled (not .Values.security.certManager.enabled) }}
{{- /* Whoever has a certificate from the peers' authority is a node, so clients get to trust another. */}}
{{- range $suffix, $hosts := include "loglane.certificates" . | fromYaml }}
{{- $name := printf "%s-%s" (include "loglane.name" $) $suffix }}
{{- $stored := lookup "v1" "Secret" $.Release.Namespace (printf "%s-ca" $name) }}
{{- $authority := "" }}
{{- with $stored.data }}
{{- $authority = buildCustomCert (get . "tls.crt") (get . "tls.key") }}
{{- else }}
{{- $authority = genCA (printf "%s-ca" $name) 3650 }}
{{- end }}
---
{{ include "loglane.secret" (dict "root" $ "name" (printf "%s-ca" $name)) }}
type: kubernetes.io/tls
data:
  tls.crt: {{ b64enc $authority.Cert }}
  tls.key: {{ b64enc $authority.Key }}

{{- /* A certificate is kept for as long as it has the right names and authority. */}}
{{- $recipe := list $hosts $authority.Cert | toJson | sha256sum }}
{{- $old := lookup "v1" "Secret" $.Release.Namespace $name }}
{{- $data := $old.data }}
{{- if ne $recipe (dig "metadata" "annotations" "loglane/recipe" "" $old) }}
{{- $new := genSignedCert $name nil $hosts 3650 $authority }}
{{- $data = dict "tls.crt" (b64enc $new.Cert) "tls.key" (b64enc $new.Key) "ca.crt" (b64enc $authority.Cert) }}
{{- end }}
---
{{ include "loglane.secret" (dict "root" $ "name" $name) }}
    loglane/recipe: {{ quote $recipe }}
type: kubernetes.io/tls
data: {{- toYaml $data | nindent 2 }}
{{- end }}
{{- end }}
