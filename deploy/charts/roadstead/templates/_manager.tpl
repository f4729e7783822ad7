{{- define "roadstead.natsUrl" -}}
{{- $scheme := .Values.nats.tlsSecret | empty | ternary "nats" "tls" -}}
{{ .Values.nats.url | default (printf "%s://roadstead-nats.%s.svc:4222" $scheme .Release.Namespace) }}
{{- end }}

{{- define "roadstead.agentUrl" -}}
{{- $host := .Values.expose.agents.host -}}
{{ .Values.nats.agentUrl | default (and $host (printf "wss://%s:443" $host)) | default (include "roadstead.natsUrl" .) }}
{{- end }}

{{- define "roadstead.intakeUrl" -}}
http{{ if .Values.intake.tlsSecret }}s{{ end }}://roadstead.{{ .Release.Namespace }}.svc:7420
{{- end }}

{{- define "roadstead.busSecret" -}}
- name: ROADSTEAD_BUS_SECRET
  valueFrom:
    secretKeyRef: {name: {{ .Values.secrets.bus | default "roadstead-bus" | quote }}, key: secret}
{{- end }}

{{- define "roadstead.adminToken" -}}
- name: ROADSTEAD_TOKEN
  valueFrom:
    secretKeyRef: {name: {{ .Values.secrets.admin | default "roadstead-admin" | quote }}, key: token}
{{- end }}

{{/* (list VOLUME SECRET): a TLS Secret without its key. */}}
{{- define "roadstead.authority" -}}
- name: {{ first . }}
  secret: {secretName: {{ last . | quote }}, items: [{key: ca.crt, path: ca.crt}]}
{{- end }}
