{{- define "roadstead.enrolment" -}}
{{ include "roadstead.pod" (list $ "enrol" "roadstead-enrol") }}
restartPolicy: OnFailure
containers:
- name: enrol
  {{- include "roadstead.step" $ | nindent 2 }}
  args:
  - enrol
  - {{ quote .Values.localAgent.cluster }}
  - --secret={{ include "roadstead.localCredential" $ }}
  - --system-namespace={{ .Release.Namespace }}
  - --server={{ include "roadstead.intakeUrl" $ }}
  {{- if .Values.intake.tlsSecret }}
  - --server-ca=/etc/roadstead/tls/ca.crt
  volumeMounts:
  - {name: tls, mountPath: /etc/roadstead/tls, readOnly: true}
  {{- end }}
  env:
  {{- include "roadstead.adminToken" $ | nindent 2 }}
{{- with .Values.intake.tlsSecret }}
volumes:
{{ include "roadstead.authority" (list "tls" .) }}
{{- end }}
{{- end }}

{{- define "roadstead.localCredential" -}}
roadstead-cluster-{{ .Values.localAgent.cluster }}
{{- end }}

{{- if .Values.localAgent.enabled }}
{{- $credential := include "roadstead.localCredential" $ }}
{{- $url := include "roadstead.natsUrl" $ }}
{{- include "roadstead.agent" (dict "root" $ "values" .Values.localAgent "url" $url "credential" $credential "ca" .Values.nats.tlsSecret "onHub" .Values.hub.enabled) }}

{{- $rule := dict "apiGroups" (list "") "resources" (list "secrets") "resourceNames" (list $credential) "verbs" (list "get" "patch") }}
{{- $role := dict "apiVersion" "rbac.authorization.k8s.io/v1" "kind" "Role" "metadata" (dict "name" "roadstead-enrol") "rules" (list $rule) }}
{{- include "roadstead.account" (list $ "enrol") }}
{{- include "roadstead.granted" (list $ "enrol" $role) }}
---
apiVersion: v1
kind: Secret
metadata:
  {{- include "roadstead.metadata" (list $ "agent" $credential) | nindent 2 }}
---
{{- /* It fills that Secret in. As a hook it would, under --wait, wait for the agent that waits for it.
A Job's pods cannot be edited, so its name follows them. */}}
{{- $pod := include "roadstead.enrolment" $ }}
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "roadstead.metadata" (list $ "enrol" (print "roadstead-enrol-" (sha256sum $pod | trunc 8))) | nindent 2 }}
spec:
  backoffLimit: 20
  template:
    spec:
      {{- $pod | nindent 6 }}
{{- end }}
