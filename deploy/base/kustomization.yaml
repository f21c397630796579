# There is no CRD and no Namespace here, so `kubectl delete -k` keeps every job. Create the Namespace
# and apply ../chart/crds first.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- install.yaml
