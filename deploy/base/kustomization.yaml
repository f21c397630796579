# The CRDs are apart, in ../chart/crds, so that `kubectl delete -k` never deletes a job.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- install.yaml
