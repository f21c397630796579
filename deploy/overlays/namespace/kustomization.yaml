# Runs in one existing namespace and serves only that. Replace each "training" with its name.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- ../../base
namespace: training
namePrefix: training-
labels:
- pairs: {app.kubernetes.io/instance: training-trainwarden}
  includeSelectors: true
patches:
- target: {kind: Deployment}
  patch: |
    - {op: add, path: /spec/template/spec/containers/0/args/-, value: --namespace=training}
- target: {kind: ClusterRole, name: trainwarden}
  options: {allowKindChange: true}
  patch: |
    - {op: replace, path: /kind, value: Role}
- target: {kind: ClusterRoleBinding, name: trainwarden}
  options: {allowKindChange: true}
  patch: |
    - {op: replace, path: /kind, value: RoleBinding}
    - {op: replace, path: /roleRef/kind, value: Role}
    - {op: add, path: /metadata/namespace, value: training}
