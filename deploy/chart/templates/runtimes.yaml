{{- if and .Values.trainjob .Values.runtimes }}
{{- /* A runtime outlives its release. One that this release does not own is left as it is. */}}
{{- $taken := list }}
{{- if .Capabilities.APIVersions.Has "trainer.kubeflow.org/v1alpha1/ClusterTrainingRuntime" }}
{{- range (lookup "trainer.kubeflow.org/v1alpha1" "ClusterTrainingRuntime" "" "").items }}
  {{- $of := .metadata.annotations | default dict }}
  {{- $owner := list (get $of "meta.helm.sh/release-namespace") (get $of "meta.helm.sh/release-name") }}
  {{- if not (deepEqual $owner (list $.Release.Namespace $.Release.Name)) }}
    {{- $taken = append $taken .metadata.name }}
  {{- end }}
{{- end }}
{{- end }}
{{- range (.Files.Get "files/runtimes.yaml" | fromYaml).runtimes }}
{{- $image := get $.Values.runtimeImages (get .metadata.labels "trainer.kubeflow.org/framework") }}
{{- range ternary list .spec.template.spec.replicatedJobs (empty $image) }}
  {{- $_ := set (first .template.spec.template.spec.containers) "image" $image }}
{{- end }}
{{- if not (has .metadata.name $taken) }}
---
{{ toYaml . }}
{{- end }}
{{- end }}
{{- end }}
