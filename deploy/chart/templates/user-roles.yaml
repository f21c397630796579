{{- $writable := list }}
{{- $statuses := list }}
{{- range include "trainwarden.kinds" . | fromJsonArray }}
  {{- $writable = append $writable .plural }}
  {{- if .scalable }}{{ $writable = append $writable (print .plural "/scale") }}{{ end }}
  {{- $statuses = append $statuses (print .plural "/status") }}
{{- end }}
{{- range $level := list "view" "edit" "admin" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "trainwarden.name" $ }}-{{ $level }}
  labels:
    {{- include "trainwarden.labels" $ | fromJson | toYaml | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-{{ $level }}: "true"
    rbac.authorization.kubeflow.org/aggregate-to-kubeflow-{{ $level }}: "true"
rules:
  - apiGroups: [kubeflow.org]
    resources: {{ concat $writable $statuses | toJson }}
    verbs: [get, list, watch]
  {{- if ne $level "view" }}
  - apiGroups: [kubeflow.org]
    resources: {{ toJson $writable }}
    verbs: [create, update, patch, delete{{ if eq $level "admin" }}, deletecollection{{ end }}]
  {{- end }}
{{- end }}
