{{- $expose := .Values.expose }}
{{- if not (has $expose.kind (list "Ingress" "Route")) }}
{{- fail "expose.kind must be Ingress or Route" }}
{{- end }}
{{- if and $expose.agents.host .Values.nats.url }}
{{- fail "expose.agents.host cannot lead to an outside NATS; set nats.agentUrl instead" }}
{{- end }}
{{- $http := dict "way" $expose.http "component" "intake" "service" "roadstead" "port" "http" "tls" .Values.intake.tlsSecret }}
{{- $agents := dict "way" $expose.agents "component" "nats" "service" "roadstead-nats" "port" "websocket" "tls" .Values.nats.tlsSecret }}
{{- range list $http $agents }}
{{- if .way.host }}
---
apiVersion: {{ eq $expose.kind "Route" | ternary "route.openshift.io/v1" "networking.k8s.io/v1" }}
kind: {{ $expose.kind }}
metadata:
  {{- include "roadstead.metadata" (list $ .component .service) | nindent 2 }}
  annotations: {{ toJson .way.annotations }}
spec:
  {{- if eq $expose.kind "Route" }}
  {{- if .way.tlsSecret }}
  {{- fail "a Route takes no tlsSecret: it has the router's certificate, or passes intake.tlsSecret and nats.tlsSecret through" }}
  {{- end }}
  host: {{ quote .way.host }}
  to: {kind: Service, name: {{ .service }}}
  port: {targetPort: {{ .port }}}
  tls: {termination: {{ empty .tls | ternary "edge" "passthrough" }}, insecureEdgeTerminationPolicy: None}
  {{- else }}
  {{- with $expose.className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  tls:
  - hosts: [{{ quote .way.host }}]
    {{- with .way.tlsSecret }}
    secretName: {{ quote . }}
    {{- end }}
  rules:
  - host: {{ quote .way.host }}
    http:
      paths:
      - path: /
        pathType: Prefix
        backend:
          service: {name: {{ .service }}, port: {name: {{ .port }}}}
  {{- end }}
{{- end }}
{{- end }}
