{{- /* Hooks for when the hub or the local agent is uninstalled, or an upgrade turns it off. */}}
{{- $left := include "roadstead.leftBehind" $ | fromJson }}

{{- /* The CRDs stay, and must stop calling intake, and Workloads and ClusterQueues have a finalizer. */}}
{{- if or .Values.hub.enabled $left.hub }}
{{- $converted := list }}
{{- range splitList "\n---\n" (.Files.Get "files/crds.yaml") }}
{{- $crd := fromYaml . }}
{{- if eq $crd.spec.group "kueue.x-k8s.io" }}
{{- $converted = append $converted $crd.metadata.name }}
{{- end }}
{{- end }}
{{- $rules := list
  (dict "apiGroups" (list "apiextensions.k8s.io") "resources" (list "customresourcedefinitions") "resourceNames" $converted "verbs" (list "get" "patch"))
  (dict "apiGroups" (list "kueue.x-k8s.io") "resources" (list "clusterqueues") "verbs" (list "list" "patch"))
  (dict "apiGroups" (list "kueue.x-k8s.io") "resources" (list "workloads") "verbs" (list "list" "patch" "delete")) }}
{{- include "roadstead.cleanUp" (list $ "unhook" $rules (list "unhook" "--webhook-service=roadstead-webhook") (empty $left.hub | ternary "roadstead-intake" "")) }}
{{- end }}

{{- with $left.localAgent }}
{{- include "roadstead.removeFinalizers" (list $ . $.Values.localAgent.extraRules "") }}
{{- end }}

{{- /* An upgrade that fails runs no post-upgrade hook, and the next could no longer see what had been running.
So this is written before the upgrade, and deleted after the hooks above. */}}
{{- if and (or $left.hub $left.localAgent) (include "roadstead.running" $ | fromJson) }}
{{- range $event, $policy := dict "pre-upgrade" "before-hook-creation" "post-upgrade,post-delete" "before-hook-creation,hook-succeeded" }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "roadstead.metadata" (list $ "clean-up" "roadstead-clean-up") | nindent 2 }}
  annotations: {helm.sh/hook: {{ quote $event }}, helm.sh/hook-weight: "2", helm.sh/hook-delete-policy: {{ quote $policy }}}
data: {{ toJson $left }}
{{- end }}
{{- end }}
