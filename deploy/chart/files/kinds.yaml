# Written by `make generate`. Do not edit.
kinds:
- scheme: pytorchjob
  version: v1
  plural: pytorchjobs
  scalable: true
  rules:
  - apiGroups: ['']
    resources: [events]
    verbs: [create, list, patch]
  - apiGroups: ['']
    resources: [pods, services]
    verbs: [create, delete, get, list, patch, watch]
  - apiGroups: [autoscaling]
    resources: [horizontalpodautoscalers]
    verbs: [create, delete, get, list, patch, watch]
  - apiGroups: [kubeflow.org]
    resources: [pytorchjobs]
    verbs: [delete, list, patch, watch]
  - apiGroups: [kubeflow.org]
    resources: [pytorchjobs/finalizers, pytorchjobs/status]
    verbs: [update]
  - apiGroups: [scheduling.volcano.sh]
    resources: [podgroups]
    verbs: [create, delete, get, list, patch, watch]
  - apiGroups: [scheduling.x-k8s.io]
    resources: [podgroups]
    verbs: [create, delete, get, list, patch, watch]
- scheme: mpijob
  version: v2beta1
  plural: mpijobs
  scalable: false
  rules:
  - apiGroups: ['']
    resources: [configmaps, secrets, services]
    verbs: [create, get, list, patch, watch]
  - apiGroups: ['']
    resources: [events]
    verbs: [create, list, patch]
  - apiGroups: ['']
    resources: [pods]
    verbs: [create, delete, get, list, patch, watch]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [create, delete, get, list, patch, watch]
  - apiGroups: [kubeflow.org]
    resources: [mpijobs]
    verbs: [list, patch, watch]
  - apiGroups: [kubeflow.org]
    resources: [mpijobs/finalizers, mpijobs/status]
    verbs: [update]
  - apiGroups: [scheduling.volcano.sh]
    resources: [podgroups]
    verbs: [create, delete, get, list, patch, watch]
  - apiGroups: [scheduling.x-k8s.io]
    resources: [podgroups]
    verbs: [create, delete, get, list, patch, watch]
- scheme: mpijob
  version: v1
  plural: mpijobs
  scalable: false
  rules:
  - apiGroups: ['']
    resources: [configmaps, serviceaccounts]
    verbs: [create, get, list, patch, watch]
  - apiGroups: ['']
    resources: [events]
    verbs: [create, list, patch]
  - apiGroups: ['']
    resources: [pods]
    verbs: [create, delete, get, list, patch, watch]
  - apiGroups: ['']
    resources: [pods/exec]
    verbs: [create]
  - apiGroups: [kubeflow.org]
    resources: [mpijobs]
    verbs: [delete, list, patch, watch]
  - apiGroups: [kubeflow.org]
    resources: [mpijobs/finalizers, mpijobs/status]
    verbs: [update]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [rolebindings]
    verbs: [create, get, list, patch, watch]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [roles]
    verbs: [create, delete, get, list, patch, watch]
  - apiGroups: [scheduling.volcano.sh]
    resources: [podgroups]
    verbs: [create, delete, get, list, patch, watch]
  - apiGroups: [scheduling.x-k8s.io]
    resources: [podgroups]
    verbs: [create, delete, get, list, patch, watch]
- scheme: tfjob
  version: v1
  plural: tfjobs
  scalable: false
  rules:
  - apiGroups: ['']
    resources: [events]
    verbs: [create, list, patch]
  - apiGroups: ['']
    resources: [pods, services]
    verbs: [create, delete, get, list, patch, watch]
  - apiGroups: [kubeflow.org]
    resources: [tfjobs]
    verbs: [delete, list, patch, watch]
  - apiGroups: [kubeflow.org]
    resources: [tfjobs/finalizers, tfjobs/status]
    verbs: [update]
  - apiGroups: [scheduling.volcano.sh]
    resources: [podgroups]
    verbs: [create, delete, get, list, patch, watch]
  - apiGroups: [scheduling.x-k8s.io]
    resources: [podgroups]
    verbs: [create, delete, get, list, patch, watch]
- scheme: xgboostjob
  version: v1
  plural: xgboostjobs
  scalable: false
  rules:
  - apiGroups: ['']
    resources: [events]
    verbs: [create, list, patch]
  - apiGroups: ['']
    resources: [pods, services]
    verbs: [create, delete, get, list, patch, watch]
  - apiGroups: [kubeflow.org]
    resources: [xgboostjobs]
    verbs: [delete, list, patch, watch]
  - apiGroups: [kubeflow.org]
    resources: [xgboostjobs/finalizers, xgboostjobs/status]
    verbs: [update]
  - apiGroups: [scheduling.volcano.sh]
    resources: [podgroups]
    verbs: [create, delete, get, list, patch, watch]
  - apiGroups: [scheduling.x-k8s.io]
    resources: [podgroups]
    verbs: [create, delete, get, list, patch, watch]
- scheme: jaxjob
  version: v1
  plural: jaxjobs
  scalable: true
  rules:
  - apiGroups: ['']
    resources: [events]
    verbs: [create, list, patch]
  - apiGroups: ['']
    resources: [pods, services]
    verbs: [create, delete, get, list, patch, watch]
  - apiGroups: [kubeflow.org]
    resources: [jaxjobs]
    verbs: [delete, list, patch, watch]
  - apiGroups: [kubeflow.org]
    resources: [jaxjobs/finalizers, jaxjobs/status]
    verbs: [update]
  - apiGroups: [scheduling.volcano.sh]
    resources: [podgroups]
    verbs: [create, delete, get, list, patch, watch]
  - apiGroups: [scheduling.x-k8s.io]
    resources: [podgroups]
    verbs: [create, delete, get, list, patch, watch]
- scheme: paddlejob
  version: v1
  plural: paddlejobs
  scalable: true
  rules:
  - apiGroups: ['']
    resources: [events]
    verbs: [create, list, patch]
  - apiGroups: ['']
    resources: [pods, services]
    verbs: [create, delete, get, list, patch, watch]
  - apiGroups: [kubeflow.org]
    resources: [paddlejobs]
    verbs: [delete, list, patch, watch]
  - apiGroups: [kubeflow.org]
    resources: [paddlejobs/finalizers, paddlejobs/status]
    verbs: [update]
  - apiGroups: [scheduling.volcano.sh]
    resources: [podgroups]
    verbs: [create, delete, get, list, patch, watch]
  - apiGroups: [scheduling.x-k8s.io]
    resources: [podgroups]
    verbs: [create, delete, get, list, patch, watch]
- scheme: mxjob
  version: v1
  plural: mxjobs
  scalable: false
  rules:
  - apiGroups: ['']
    resources: [events]
    verbs: [create, list, patch]
  - apiGroups: ['']
    resources: [pods, services]
    verbs: [create, delete, get, list, patch, watch]
  - apiGroups: [kubeflow.org]
    resources: [mxjobs]
    verbs: [delete, list, patch, watch]
  - apiGroups: [kubeflow.org]
    resources: [mxjobs/finalizers, mxjobs/status]
    verbs: [update]
  - apiGroups: [scheduling.volcano.sh]
    resources: [podgroups]
    verbs: [create, delete, get, list, patch, watch]
  - apiGroups: [scheduling.x-k8s.io]
    resources: [podgroups]
    verbs: [create, delete, get, list, patch, watch]
