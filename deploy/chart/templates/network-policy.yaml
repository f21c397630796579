{{- if (.Values.networkPolicy).enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
{{ include "trainwarden.metadata" (list . "" .Release.Namespace) }}
spec:
  podSelector:
    matchLabels: {{ include "trainwarden.labels" . }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 8080, protocol: TCP}]
      from: {{ .Values.networkPolicy.metricsFrom | default list | toJson }}
    {{- if .Values.webhook }}
    - ports: [{port: 9443, protocol: TCP}]
      from: {{ .Values.networkPolicy.webhookFrom | default list | toJson }}
    {{- end }}
{{- end }}
