apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: trainwarden
  namespace: trainwarden
  labels:
    app.kubernetes.io/name: trainwarden
    app.kubernetes.io/instance: trainwarden
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: trainwarden
      app.kubernetes.io/instance: trainwarden
