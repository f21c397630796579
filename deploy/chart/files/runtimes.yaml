# Written by `make generate`. Do not edit.
runtimes:
- apiVersion: trainer.kubeflow.org/v1alpha1
  kind: ClusterTrainingRuntime
  metadata:
    name: torch-distributed
    labels:
      trainer.kubeflow.org/framework: torch
    annotations:
      helm.sh/resource-policy: keep
      argocd.argoproj.io/sync-options: Prune=false,Delete=false
      kustomize.toolkit.fluxcd.io/prune: disabled
  spec:
    mlPolicy:
      numNodes: 1
      torch: {}
    template:
      spec:
        failurePolicy:
          maxRestarts: 3
        replicatedJobs:
        - name: node
          template:
            metadata:
              labels:
                trainer.kubeflow.org/trainjob-ancestor-step: trainer
            spec:
              backoffLimit: 0
              template:
                spec:
                  restartPolicy: Never
                  containers:
                  - name: node
                    image: pytorch/pytorch:2.13.0-cuda13.0-cudnn9-runtime
- apiVersion: trainer.kubeflow.org/v1alpha1
  kind: ClusterTrainingRuntime
  metadata:
    name: mpi-distributed
    labels:
      trainer.kubeflow.org/framework: mpi
    annotations:
      helm.sh/resource-policy: keep
      argocd.argoproj.io/sync-options: Prune=false,Delete=false
      kustomize.toolkit.fluxcd.io/prune: disabled
  spec:
    mlPolicy:
      numNodes: 1
      mpi:
        sshAuthMountPath: /home/mpiuser/.ssh
        runLauncherAsNode: true
    template:
      metadata:
        annotations:
          trainwarden.io/image-user: '1000'
      spec:
        successPolicy:
          operator: All
          targetReplicatedJobs:
          - launcher
        failurePolicy:
          maxRestarts: 3
        replicatedJobs:
        - name: node
          template:
            spec:
              backoffLimit: 0
              template:
                spec:
                  restartPolicy: Never
                  containers:
                  - name: node
                    image: mpioperator/mpi-pi:openmpi
                    securityContext:
                      capabilities:
                        add:
                        - NET_BIND_SERVICE
                    command:
                    - /usr/sbin/sshd
                    - -De
                    - -f
                    - /home/mpiuser/.sshd_config
                    readinessProbe:
                      tcpSocket:
                        port: 2222
                      periodSeconds: 2
                  securityContext:
                    runAsUser: 1000
                    fsGroup: 1000
        - name: launcher
          template:
            metadata:
              labels:
                trainer.kubeflow.org/trainjob-ancestor-step: trainer
            spec:
              backoffLimit: 0
              template:
                spec:
                  restartPolicy: Never
                  containers:
                  - name: node
                    image: mpioperator/mpi-pi:openmpi
                    securityContext:
                      capabilities:
                        add:
                        - NET_BIND_SERVICE
                  securityContext:
                    runAsUser: 1000
                    fsGroup: 1000
          dependsOn:
          - name: node
            status: Ready
- apiVersion: trainer.kubeflow.org/v1alpha1
  kind: ClusterTrainingRuntime
  metadata:
    name: jax-distributed
    labels:
      trainer.kubeflow.org/framework: jax
    annotations:
      helm.sh/resource-policy: keep
      argocd.argoproj.io/sync-options: Prune=false,Delete=false
      kustomize.toolkit.fluxcd.io/prune: disabled
  spec:
    mlPolicy:
      numNodes: 1
      jax: {}
    template:
      spec:
        failurePolicy:
          maxRestarts: 3
        replicatedJobs:
        - name: node
          template:
            metadata:
              labels:
                trainer.kubeflow.org/trainjob-ancestor-step: trainer
            spec:
              backoffLimit: 0
              template:
                spec:
                  restartPolicy: Never
                  containers:
                  - name: node
                    image: python:3.12-slim
- apiVersion: trainer.kubeflow.org/v1alpha1
  kind: ClusterTrainingRuntime
  metadata:
    name: xgboost-distributed
    labels:
      trainer.kubeflow.org/framework: xgboost
    annotations:
      helm.sh/resource-policy: keep
      argocd.argoproj.io/sync-options: Prune=false,Delete=false
      kustomize.toolkit.fluxcd.io/prune: disabled
  spec:
    mlPolicy:
      numNodes: 1
      xgboost: {}
    template:
      spec:
        failurePolicy:
          maxRestarts: 3
        replicatedJobs:
        - name: node
          template:
            metadata:
              labels:
                trainer.kubeflow.org/trainjob-ancestor-step: trainer
            spec:
              backoffLimit: 0
              template:
                spec:
                  restartPolicy: Never
                  containers:
                  - name: node
                    image: python:3.12-slim
