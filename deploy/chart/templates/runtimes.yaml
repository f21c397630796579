{{- if and .Values.trainjob .Values.runtimes }}
{{- range (.Files.Get "files/runtimes.yaml" | fromYaml).runtimes }}
{{- $image := get $.Values.runtimeImages (get .metadata.labels "trainer.kubeflow.org/framework") }}
{{- range ternary list .spec.template.spec.replicatedJobs (empty $image) }}
  {{- $_ := set (first .template.spec.template.spec.containers) "image" $image }}
{{- end }}
---
{{ toYaml . }}
{{- end }}
{{- end }}
