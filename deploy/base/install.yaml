# Written by `make generate`. Do not edit.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: trainwarden
  namespace: trainwarden
  labels:
    app.kubernetes.io/name: trainwarden
    app.kubernetes.io/instance: trainwarden
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: trainwarden
  labels:
    app.kubernetes.io/name: trainwarden
    app.kubernetes.io/instance: trainwarden
rules:
- apiGroups:
  - ''
  resources:
  - configmaps
  - secrets
  verbs:
  - create
  - get
  - list
  - patch
  - watch
- apiGroups:
  - ''
  resources:
  - events
  verbs:
  - create
  - list
  - patch
- apiGroups:
  - ''
  resources:
  - limitranges
  - resourcequotas
  verbs:
  - list
  - watch
- apiGroups:
  - ''
  resources:
  - pods
  - services
  verbs:
  - create
  - delete
  - get
  - list
  - patch
  - watch
- apiGroups:
  - ''
  resources:
  - pods/log
  verbs:
  - get
- apiGroups:
  - autoscaling
  resources:
  - horizontalpodautoscalers
  verbs:
  - create
  - delete
  - get
  - list
  - patch
  - watch
- apiGroups:
  - batch
  resources:
  - jobs
  verbs:
  - create
  - delete
  - get
  - list
  - patch
  - watch
- apiGroups:
  - kubeflow.org
  resources:
  - jaxjobs
  - mxjobs
  - paddlejobs
  - pytorchjobs
  - tfjobs
  - xgboostjobs
  verbs:
  - delete
  - list
  - patch
  - watch
- apiGroups:
  - kubeflow.org
  resources:
  - jaxjobs/finalizers
  - jaxjobs/status
  - mpijobs/finalizers
  - mpijobs/status
  - mxjobs/finalizers
  - mxjobs/status
  - paddlejobs/finalizers
  - paddlejobs/status
  - pytorchjobs/finalizers
  - pytorchjobs/status
  - tfjobs/finalizers
  - tfjobs/status
  - xgboostjobs/finalizers
  - xgboostjobs/status
  verbs:
  - update
- apiGroups:
  - kubeflow.org
  resources:
  - mpijobs
  verbs:
  - list
  - patch
  - watch
- apiGroups:
  - kueue.x-k8s.io
  resources:
  - workloads
  verbs:
  - list
  - watch
- apiGroups:
  - resource.k8s.io
  resources:
  - resourceclaims
  - resourceclaimtemplates
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - scheduling.run.ai
  resources:
  - podgroups
  verbs:
  - create
  - delete
  - get
  - list
  - patch
  - watch
- apiGroups:
  - scheduling.volcano.sh
  resources:
  - podgroups
  verbs:
  - create
  - delete
  - get
  - list
  - patch
  - watch
- apiGroups:
  - scheduling.x-k8s.io
  resources:
  - podgroups
  verbs:
  - create
  - delete
  - get
  - list
  - patch
  - watch
- apiGroups:
  - trainwarden.io
  resources:
  - jobrecords
  verbs:
  - create
  - delete
  - list
  - patch
  - watch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: trainwarden
  labels:
    app.kubernetes.io/name: trainwarden
    app.kubernetes.io/instance: trainwarden
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: trainwarden
subjects:
- kind: ServiceAccount
  name: trainwarden
  namespace: trainwarden
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: trainwarden-cluster
  labels:
    app.kubernetes.io/name: trainwarden
    app.kubernetes.io/instance: trainwarden
rules:
- apiGroups:
  - scheduling.k8s.io
  resources:
  - priorityclasses
  verbs:
  - list
  - watch
- apiGroups:
  - ''
  resources:
  - nodes
  verbs:
  - list
  - watch
- apiGroups:
  - ''
  resources:
  - namespaces
  verbs:
  - list
  - watch
- apiGroups:
  - coordination.k8s.io
  resources:
  - leases
  resourceNames:
  - 1ca428e5.training-operator.kubeflow.org
  - mpi-operator
  verbs:
  - list
- apiGroups:
  - apps
  resources:
  - deployments
  resourceNames:
  - training-operator
  - mpi-operator
  verbs:
  - list
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: trainwarden-cluster
  labels:
    app.kubernetes.io/name: trainwarden
    app.kubernetes.io/instance: trainwarden
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: trainwarden-cluster
subjects:
- kind: ServiceAccount
  name: trainwarden
  namespace: trainwarden
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: trainwarden-self
  namespace: trainwarden
  labels:
    app.kubernetes.io/name: trainwarden
    app.kubernetes.io/instance: trainwarden
rules:
- apiGroups:
  - coordination.k8s.io
  resources:
  - leases
  verbs:
  - create
  - get
  - update
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: trainwarden-self
  namespace: trainwarden
  labels:
    app.kubernetes.io/name: trainwarden
    app.kubernetes.io/instance: trainwarden
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: trainwarden-self
subjects:
- kind: ServiceAccount
  name: trainwarden
  namespace: trainwarden
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: trainwarden-view
  labels:
    app.kubernetes.io/name: trainwarden
    app.kubernetes.io/instance: trainwarden
    rbac.authorization.k8s.io/aggregate-to-view: 'true'
    rbac.authorization.kubeflow.org/aggregate-to-kubeflow-view: 'true'
rules:
- apiGroups:
  - kubeflow.org
  resources:
  - jaxjobs
  - mpijobs
  - mxjobs
  - paddlejobs
  - pytorchjobs
  - tfjobs
  - xgboostjobs
  - jaxjobs/status
  - mpijobs/status
  - mxjobs/status
  - paddlejobs/status
  - pytorchjobs/status
  - tfjobs/status
  - xgboostjobs/status
  - jaxjobs/scale
  - paddlejobs/scale
  - pytorchjobs/scale
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - trainwarden.io
  resources:
  - jobrecords
  verbs:
  - get
  - list
  - watch
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: trainwarden-edit
  labels:
    app.kubernetes.io/name: trainwarden
    app.kubernetes.io/instance: trainwarden
    rbac.authorization.k8s.io/aggregate-to-edit: 'true'
    rbac.authorization.kubeflow.org/aggregate-to-kubeflow-edit: 'true'
rules:
- apiGroups:
  - kubeflow.org
  resources:
  - jaxjobs
  - mpijobs
  - mxjobs
  - paddlejobs
  - pytorchjobs
  - tfjobs
  - xgboostjobs
  - jaxjobs/status
  - mpijobs/status
  - mxjobs/status
  - paddlejobs/status
  - pytorchjobs/status
  - tfjobs/status
  - xgboostjobs/status
  - jaxjobs/scale
  - paddlejobs/scale
  - pytorchjobs/scale
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - trainwarden.io
  resources:
  - jobrecords
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - kubeflow.org
  resources:
  - jaxjobs
  - mpijobs
  - mxjobs
  - paddlejobs
  - pytorchjobs
  - tfjobs
  - xgboostjobs
  - jaxjobs/scale
  - paddlejobs/scale
  - pytorchjobs/scale
  verbs:
  - create
  - update
  - patch
  - delete
- apiGroups:
  - trainwarden.io
  resources:
  - jobrecords
  verbs:
  - delete
  - deletecollection
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: trainwarden-admin
  labels:
    app.kubernetes.io/name: trainwarden
    app.kubernetes.io/instance: trainwarden
    rbac.authorization.k8s.io/aggregate-to-admin: 'true'
    rbac.authorization.kubeflow.org/aggregate-to-kubeflow-admin: 'true'
rules:
- apiGroups:
  - kubeflow.org
  resources:
  - jaxjobs
  - mpijobs
  - mxjobs
  - paddlejobs
  - pytorchjobs
  - tfjobs
  - xgboostjobs
  - jaxjobs/status
  - mpijobs/status
  - mxjobs/status
  - paddlejobs/status
  - pytorchjobs/status
  - tfjobs/status
  - xgboostjobs/status
  - jaxjobs/scale
  - paddlejobs/scale
  - pytorchjobs/scale
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - trainwarden.io
  resources:
  - jobrecords
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - kubeflow.org
  resources:
  - jaxjobs
  - mpijobs
  - mxjobs
  - paddlejobs
  - pytorchjobs
  - tfjobs
  - xgboostjobs
  - jaxjobs/scale
  - paddlejobs/scale
  - pytorchjobs/scale
  verbs:
  - create
  - update
  - patch
  - delete
  - deletecollection
- apiGroups:
  - trainwarden.io
  resources:
  - jobrecords
  verbs:
  - delete
  - deletecollection
---
apiVersion: v1
kind: Service
metadata:
  name: trainwarden
  namespace: trainwarden
  labels:
    app.kubernetes.io/name: trainwarden
    app.kubernetes.io/instance: trainwarden
spec:
  selector:
    app.kubernetes.io/name: trainwarden
    app.kubernetes.io/instance: trainwarden
  publishNotReadyAddresses: true
  ports:
  - name: metrics
    port: 8080
    targetPort: metrics
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: trainwarden
  namespace: trainwarden
  labels:
    app.kubernetes.io/name: trainwarden
    app.kubernetes.io/instance: trainwarden
spec:
  replicas: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: trainwarden
      app.kubernetes.io/instance: trainwarden
  strategy:
    type: RollingUpdate
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
  template:
    metadata:
      labels:
        app.kubernetes.io/name: trainwarden
        app.kubernetes.io/instance: trainwarden
    spec:
      serviceAccountName: trainwarden
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      topologySpreadConstraints:
      - maxSkew: 1
        topologyKey: kubernetes.io/hostname
        whenUnsatisfiable: ScheduleAnyway
        labelSelector:
          matchLabels:
            app.kubernetes.io/name: trainwarden
            app.kubernetes.io/instance: trainwarden
      containers:
      - name: trainwarden
        image: trainwarden:0.1.0
        command:
        - trainwarden
        - run
        args:
        - --leader-elect
        - --log-format=json
        ports:
        - name: metrics
          containerPort: 8080
        - name: health
          containerPort: 8081
        - name: webhook
          containerPort: 9443
        startupProbe:
          httpGet:
            path: /livez
            port: health
          timeoutSeconds: 5
          periodSeconds: 2
          failureThreshold: 60
        livenessProbe:
          httpGet:
            path: /livez
            port: health
          timeoutSeconds: 5
        readinessProbe:
          httpGet:
            path: /readyz
            port: health
          timeoutSeconds: 5
          periodSeconds: 5
          failureThreshold: 2
        resources:
          requests:
            cpu: 100m
            memory: 128Mi
        terminationMessagePolicy: FallbackToLogsOnError
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities:
            drop:
            - ALL
