apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: trainwarden
spec:
  # Every install, each as job="trainwarden" and told apart by the label `service`.
  namespaceSelector: {any: true}
  selector:
    matchLabels: {app.kubernetes.io/name: trainwarden}
  jobLabel: app.kubernetes.io/name
  endpoints:
  - port: metrics
    interval: 30s
