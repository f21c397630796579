# A leader and a standby.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- ../../base
- budget.yaml
replicas:
- {name: trainwarden, count: 2}
