# An initializer puts a dataset on a shared claim, and two nodes then read it. It needs
# `trainwarden run --trainjob`.
#
# The local cluster has no provisioner, so the volume is created here. Elsewhere, remove it and
# name a storage class that can be shared.
apiVersion: v1
kind: PersistentVolume
metadata:
  name: trainjob-initializer
spec:
  capacity: {storage: 1Gi}
  accessModes: [ReadWriteMany]
  storageClassName: by-hand
  hostPath: {path: /var/lib/datasets, type: DirectoryOrCreate}
---
apiVersion: trainer.kubeflow.org/v1alpha1
kind: TrainingRuntime
metadata:
  name: with-dataset
  labels:
    trainer.kubeflow.org/framework: plain
spec:
  mlPolicy: {numNodes: 2}
  template:
    spec:
      volumeClaimPolicies:
        - templates:
            - metadata: {name: initializer}
              spec:
                accessModes: [ReadWriteMany]
                storageClassName: by-hand
                resources: {requests: {storage: 1Gi}}
      replicatedJobs:
        - name: dataset-initializer
          template:
            metadata:
              labels: {trainer.kubeflow.org/trainjob-ancestor-step: dataset-initializer}
            spec:
              template:
                spec:
                  containers:
                    - name: dataset-initializer
                      image: busybox:1.37
                      command: [sh, -c, 'seq "${STORAGE_URI#count://}" > /workspace/dataset']
                      volumeMounts: &workspace
                        - {name: initializer, mountPath: /workspace}
        - name: node
          dependsOn:
            - {name: dataset-initializer, status: Complete}
          template:
            metadata:
              labels: {trainer.kubeflow.org/trainjob-ancestor-step: trainer}
            spec:
              template:
                spec:
                  containers:
                    - name: node
                      image: busybox:1.37
                      volumeMounts: *workspace
---
apiVersion: trainer.kubeflow.org/v1alpha1
kind: TrainJob
metadata:
  name: trainjob-initializer
spec:
  runtimeRef: {name: with-dataset, kind: TrainingRuntime}
  initializer:
    dataset: {storageUri: count://1000}
  trainer:
    command: [sh, -c, 'echo "node $JOB_COMPLETION_INDEX read `wc -l < /workspace/dataset` rows"']
