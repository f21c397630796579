# Needs the Prometheus Operator's CRDs. Grafana's sidecar finds the dashboard by its label.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: trainwarden
resources:
- service-monitor.yaml
- alerts.yaml
configMapGenerator:
- name: trainwarden-dashboard
  files: [trainwarden.json=dashboard.json]
  options:
    disableNameSuffixHash: true
    labels: {grafana_dashboard: "1"}
