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
  {{- range $group, $kinds := include "trainwarden.groups" $ | fromJson }}
  {{- $writable := ternary (list "trainingruntimes") list (eq $group "trainer.kubeflow.org") }}
  {{- $statuses := list }}
  {{- range $kinds }}
    {{- $writable = append $writable .plural }}
    {{- if .scalable }}{{ $writable = append $writable (print .plural "/scale") }}{{ end }}
    {{- $statuses = append $statuses (print .plural "/status") }}
  {{- end }}
  - apiGroups: [{{ $group }}]
    resources: {{ concat $writable $statuses | toJson }}
    verbs: [get, list, watch]
  {{- if ne $level "view" }}
  - apiGroups: [{{ $group }}]
    resources: {{ toJson $writable }}
    verbs: [create, update, patch, delete{{ if eq $level "admin" }}, deletecollection{{ end }}]
  {{- end }}
  {{- end }}
  - apiGroups: [trainwarden.io]
    resources: [jobrecords]
    verbs: [get, list, watch{{ if ne $level "view" }}, delete, deletecollection{{ end }}]
{{- end }}
