{{- if .Values.hub.enabled }}
{{- include "roadstead.account" (list $ "intake") }}
{{- include "roadstead.rights" (list $ "intake" "hub.yaml" .Values.hub.extraRules) }}
{{- if .Values.hub.deleteDeactivatedJobs }}
{{- include "roadstead.rights" (list $ "intake" "hub-retention.yaml" list) }}
{{- end }}
{{- include "roadstead.webhookService" (list $ "intake" "roadstead-webhook") }}

{{- if .Values.hub.crds }}
{{- range splitList "\n---\n" (.Files.Get "files/crds.yaml") }}
{{- $crd := fromYaml . }}
{{- /* One that is somebody else's, such as Kueue's, is left alone. Deleting one would delete every queue. */}}
{{- $present := lookup $crd.apiVersion $crd.kind "" $crd.metadata.name }}
{{- $owner := dig "metadata" "annotations" dict $present }}
{{- $isOurs := and (eq (get $owner "meta.helm.sh/release-name") $.Release.Name) (eq (get $owner "meta.helm.sh/release-namespace") $.Release.Namespace) }}
{{- if or (not $present) $isOurs }}
---
{{ merge $crd (dict "metadata" (dict "annotations" (dict "helm.sh/resource-policy" "keep" "argocd.argoproj.io/sync-options" "Prune=false,Delete=false"))) | toYaml }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
