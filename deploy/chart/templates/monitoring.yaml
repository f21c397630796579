{{- if (.Values.serviceMonitor).enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "trainwarden.name" . }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{ include "trainwarden.labelsWith" (list . .Values.serviceMonitor.labels) }}
spec:
  selector:
    matchLabels: {{ include "trainwarden.labels" . }}
  jobLabel: app.kubernetes.io/name
  endpoints:
    - {port: metrics, interval: {{ .Values.serviceMonitor.interval | default "30s" | quote }}}
{{- end }}
{{- if (.Values.prometheusRule).enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "trainwarden.name" . }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{ include "trainwarden.labelsWith" (list . .Values.prometheusRule.labels) }}
spec: {{ (.Files.Get "files/alerts.yaml" | fromYaml).spec | toYaml | nindent 2 }}
{{- end }}
