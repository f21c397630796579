# Broken on purpose: the workers mount `dataset`, but the volume is called `data`.
#
# No pod like that can ever be created, so the job is Failed at once, with the API server's words.
# The master is valid, and is not started either.
apiVersion: kubeflow.org/v1
kind: PyTorchJob
metadata:
  name: broken-volume
spec:
  pytorchReplicaSpecs:
    Master:
      template:
        spec:
          containers:
            - name: pytorch
              image: example.test/train:1
    Worker:
      replicas: 2
      template:
        spec:
          containers:
            - name: pytorch
              image: example.test/train:1
              volumeMounts:
                - {name: dataset, mountPath: /data}
          volumes:
            - name: data
              emptyDir: {}
