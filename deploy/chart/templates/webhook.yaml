{{- if .Values.webhook }}
{{- $name := include "trainwarden.name" . }}
{{- $metadata := include "trainwarden.metadata" (list . "-webhook" .Release.Namespace) }}
apiVersion: v1
kind: Secret
{{ $metadata }}
---
apiVersion: v1
kind: Service
{{ $metadata }}
spec:
  selector: {{ include "trainwarden.labels" . }}
  ports:
    - {name: https, port: 443, targetPort: webhook}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
{{ include "trainwarden.metadata" (list . "-webhook" "") }}
webhooks:
  - name: jobs.trainwarden.io
    admissionReviewVersions: [v1]
    {{- /* The leader adds the secret path and the caBundle. An upgrade leaves both alone. */}}
    clientConfig:
      service:
        name: {{ $name }}-webhook
        namespace: {{ quote .Release.Namespace }}
    failurePolicy: Ignore
    sideEffects: None
    timeoutSeconds: 5
    rules:
      {{- range $group, $kinds := include "trainwarden.groups" . | fromJson }}
      {{- $plurals := list }}
      {{- range $kinds }}{{ $plurals = append $plurals .plural }}{{ end }}
      - apiGroups: [{{ $group }}]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE]
        resources: {{ sortAlpha $plurals | toJson }}
      {{- end }}
    matchConditions:
      - name: not-our-own
        expression: request.userInfo.username != 'system:serviceaccount:{{ .Release.Namespace }}:{{ $name }}'
    {{- with .Values.watchNamespace }}
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: {{ quote . }}}
    {{- end }}
{{- end }}
