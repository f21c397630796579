{{/* Not the release's name: two installs that serve the same jobs must collide. */}}
{{- define "trainwarden.name" -}}
{{ with .Values.watchNamespace }}{{ . }}-{{ end }}trainwarden
{{- end }}

{{- define "trainwarden.labels" -}}
{{ dict "app.kubernetes.io/name" "trainwarden" "app.kubernetes.io/instance" (include "trainwarden.name" .) | toJson }}
{{- end }}

{{/* Takes the root and more labels. Ours win, since selectors rely on them. */}}
{{- define "trainwarden.labelsWith" -}}
{{ merge (include "trainwarden.labels" (index . 0) | fromJson) (index . 1 | default dict) | toJson }}
{{- end }}

{{/* Takes the root, the name's suffix, and the namespace or "". */}}
{{- define "trainwarden.metadata" -}}
{{- $root := index . 0 -}}
metadata:
  name: {{ include "trainwarden.name" $root }}{{ index . 1 }}
  {{- with index . 2 }}
  namespace: {{ quote . }}
  {{- end }}
  labels: {{ include "trainwarden.labels" $root }}
{{- end }}

{{/* The entries of files/kinds.yaml that are served. */}}
{{- define "trainwarden.kinds" -}}
{{- $served := list }}
{{- $unknown := .Values.schemes }}
{{- range (.Files.Get "files/kinds.yaml" | fromYaml).kinds }}
  {{- $unknown = without $unknown .scheme }}
  {{- $enabled := or (empty $.Values.schemes) (has .scheme $.Values.schemes) }}
  {{- if eq .scheme "trainjob" }}
    {{- if and (has .scheme $.Values.schemes) (not $.Values.trainjob) }}
      {{- fail "schemes: trainjob needs the value trainjob=true" }}
    {{- end }}
    {{- $enabled = $.Values.trainjob }}
  {{- end }}
  {{- if and $enabled (or (ne .scheme "mpijob") (eq .version $.Values.mpijobVersion)) }}
    {{- $served = append $served . }}
  {{- end }}
{{- end }}
{{- with $unknown }}{{ fail (printf "schemes: %v is no kind in lower case" .) }}{{ end }}
{{- toJson $served }}
{{- end }}

{{/* Those entries, by their API group. */}}
{{- define "trainwarden.groups" -}}
{{- $groups := dict }}
{{- range include "trainwarden.kinds" . | fromJsonArray }}
  {{- $_ := set $groups .group (append (get $groups .group | default list) .) }}
{{- end }}
{{- toJson $groups }}
{{- end }}

{{/* Takes the root, the name's suffix, the namespace or "", the rules, and perhaps a group. */}}
{{- define "trainwarden.boundRole" -}}
{{- $root := index . 0 }}
{{- $kind := ternary "ClusterRole" "Role" (empty (index . 2)) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
{{ include "trainwarden.metadata" . }}
rules: {{ index . 3 | toYaml | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
{{ include "trainwarden.metadata" . }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ include "trainwarden.name" $root }}{{ index . 1 }}
subjects:
  {{- if gt (len .) 4 }}
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: {{ index . 4 | quote }}}
  {{- else }}
  - kind: ServiceAccount
    name: {{ include "trainwarden.name" $root }}
    namespace: {{ quote $root.Release.Namespace }}
  {{- end }}
{{- end }}
