# Built from the Dockerfile, or another with a numeric USER that is not root.
# A whole reference, or {repository, tag, pullPolicy}. Unset means trainwarden:<appVersion>.
image:
imagePullSecrets: []
# One leads, and the others stand by.
replicas: 1
# Serve only this namespace, with a Role. Empty means all.
watchNamespace: ""
# Serve only these kinds, such as pytorchjob, with only their permissions. Empty means all.
schemes: []
# Also serve TrainJob. `helm install` then adds its CRDs, unless the cluster has them.
trainjob: false
# With trainjob, install our four runtimes, where their names are free. `helm uninstall` keeps them.
runtimes: true
# Their images, by framework: torch, mpi, jax or xgboost.
runtimeImages: {}
# The version that the cluster's MPIJob CRD has: v2beta1 or v1.
mpijobVersion: v2beta1
# Also refuse bad jobs at `kubectl apply`.
webhook: false
# More flags for `trainwarden run`, such as --gang-scheduler-name=volcano.
extraArgs: []
# docs/how-to/install.md has the formula for memory.
resources:
  requests: {cpu: 100m, memory: 128Mi}
nodeSelector: {}
tolerations: []
affinity: {}
priorityClassName: ""
podLabels: {}
podAnnotations: {}
# The container's variables, as in a pod: [{name: HTTPS_PROXY, value: ...}].
env: []
# These two need the Prometheus Operator's CRDs. Its selectors usually want a label on each.
serviceMonitor:
  enabled: false
  labels: {}
  interval: 30s
# The alerts of deploy/monitoring.
prometheusRule:
  enabled: false
  labels: {}
# For a namespace that denies traffic by default: admits it to the webhook and the metrics alone.
networkPolicy:
  enabled: false
  # Peers, as in a NetworkPolicy. Empty admits all, since an API server is usually no pod.
  webhookFrom: []
  metricsFrom: []
