{{- $labels := include "trainwarden.labels" . }}
{{- $metadata := include "trainwarden.metadata" (list . "" .Release.Namespace) }}
apiVersion: v1
kind: Service
{{ $metadata }}
spec:
  selector: {{ $labels }}
  publishNotReadyAddresses: true
  ports:
    - {name: metrics, port: 8080, targetPort: metrics}
---
apiVersion: apps/v1
kind: Deployment
{{ $metadata }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels: {{ $labels }}
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  template:
    metadata:
      labels: {{ include "trainwarden.labelsWith" (list . .Values.podLabels) }}
      {{- with .Values.podAnnotations }}
      annotations: {{ toJson . }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "trainwarden.name" . }}
      {{- range $key := list "imagePullSecrets" "nodeSelector" "tolerations" "affinity" "priorityClassName" }}
      {{- with get $.Values $key }}
      {{ $key }}: {{ toJson . }}
      {{- end }}
      {{- end }}
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{ $labels }}
      containers:
        - name: trainwarden
          {{- $image := ternary .Values.image dict (kindIs "map" .Values.image) }}
          {{- $whole := ternary .Values.image "" (kindIs "string" .Values.image) }}
          {{- $tag := $image.tag | default .Chart.AppVersion }}
          {{- /* Helm reads a number in a values file as a float. */}}
          {{- if not (kindIs "string" $tag) }}{{ $tag = int64 $tag }}{{ end }}
          image: {{ $whole | default (print ($image.repository | default "trainwarden") ":" $tag) | quote }}
          {{- with $image.pullPolicy }}
          imagePullPolicy: {{ . }}
          {{- end }}
          {{- with .Values.env }}
          env: {{ toJson . }}
          {{- end }}
          command: [trainwarden, run]
          args:
            - --leader-elect
            - --log-format=json
            {{- range .Values.schemes }}
            - --enable-scheme={{ . }}
            {{- end }}
            {{- if .Values.trainjob }}
            - --trainjob
            {{- end }}
            {{- with .Values.watchNamespace }}
            - --namespace={{ . }}
            {{- end }}
            {{- if .Values.webhook }}
            - --webhook-bind-address=:9443
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          ports:
            - {name: metrics, containerPort: 8080}
            - {name: health, containerPort: 8081}
            - {name: webhook, containerPort: 9443}
          startupProbe:
            httpGet: {path: /livez, port: health}
            timeoutSeconds: 5
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /livez, port: health}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: health}
            timeoutSeconds: 5
            periodSeconds: 5
            failureThreshold: 2
          resources: {{ toJson .Values.resources }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
{{- if gt (int .Values.replicas) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
{{ $metadata }}
spec:
  selector:
    matchLabels: {{ $labels }}
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
{{- end }}
