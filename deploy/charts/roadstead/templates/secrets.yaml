{{- if and .Values.nats.url (not .Values.secrets.bus) }}
{{- fail "nats.url needs secrets.bus: the secret that `roadstead bus-config` was given for those servers" }}
{{- end }}
{{- range $name, $key := dict "bus" "secret" "admin" "token" }}
{{- if not (get $.Values.secrets $name) }}
{{- $present := lookup "v1" "Secret" $.Release.Namespace (print "roadstead-" $name) }}
---
apiVersion: v1
kind: Secret
metadata:
  {{- include "roadstead.metadata" (list $ "intake" (print "roadstead-" $name)) | nindent 2 }}
  annotations:
    {{- /* NATS's volumes outlive the release, and are of no use without these. */}}
    helm.sh/resource-policy: keep
data:
  {{ $key }}: {{ dig "data" $key (randAlphaNum 48 | b64enc) $present }}
{{- end }}
{{- end }}
