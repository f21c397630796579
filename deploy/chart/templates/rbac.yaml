{{- define "trainwarden.runtimeRules" -}}
- apiGroups: [trainer.kubeflow.org]
  resources: [clustertrainingruntimes]
  verbs: [get, list, watch]
{{- end }}

{{- define "trainwarden.clusterRules" -}}
- apiGroups: [scheduling.k8s.io]
  resources: [priorityclasses]
  verbs: [list, watch]
- apiGroups: [""]
  resources: [nodes]
  verbs: [list, watch]
- apiGroups: [""]
  resources: [namespaces]
  verbs: [list, watch]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [1ca428e5.training-operator.kubeflow.org, mpi-operator{{ if .Values.trainjob }}, trainer.kubeflow.org{{ end }}]
  verbs: [list]
- apiGroups: [apps]
  resources: [deployments]
  resourceNames: [training-operator, mpi-operator{{ if .Values.trainjob }}, kubeflow-trainer-controller-manager{{ end }}]
  verbs: [list]
{{- if .Values.trainjob }}
{{ include "trainwarden.runtimeRules" . }}
{{- end }}
{{- if .Values.webhook }}
- apiGroups: [admissionregistration.k8s.io]
  resources: [validatingwebhookconfigurations]
  resourceNames: [{{ include "trainwarden.name" . }}-webhook]
  verbs: [get, update]
{{- end }}
{{- end }}

{{- define "trainwarden.ownRules" -}}
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [create, get, update]
{{- if .Values.webhook }}
- apiGroups: [""]
  resources: [secrets]
  resourceNames: [{{ include "trainwarden.name" . }}-webhook]
  verbs: [get, update]
{{- end }}
{{- end }}

{{- $jobRules := list }}
{{- range include "trainwarden.kinds" . | fromJsonArray }}
  {{- $jobRules = concat $jobRules .rules | uniq }}
{{- end }}
apiVersion: v1
kind: ServiceAccount
{{ include "trainwarden.metadata" (list . "" .Release.Namespace) }}
{{ include "trainwarden.boundRole" (list . "" .Values.watchNamespace $jobRules) }}
{{ include "trainwarden.boundRole" (list . "-cluster" "" (include "trainwarden.clusterRules" . | fromYamlArray)) }}
{{ include "trainwarden.boundRole" (list . "-self" .Release.Namespace (include "trainwarden.ownRules" . | fromYamlArray)) }}
{{- if .Values.trainjob }}
{{ include "trainwarden.boundRole" (list . "-runtimes" "" (include "trainwarden.runtimeRules" . | fromYamlArray) "system:authenticated") }}
{{- end }}
