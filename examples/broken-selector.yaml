# Broken on purpose: it asks for a type of node that the cluster does not have.
#
# Such a node may yet join, so the job is Blocked, with the scheduler's words. It goes on after
# `kubectl label nodes --all example.test/accelerator=h100`.
apiVersion: kubeflow.org/v1
kind: PyTorchJob
metadata:
  name: broken-selector
spec:
  pytorchReplicaSpecs:
    Master:
      template:
        spec:
          nodeSelector:
            example.test/accelerator: h100
          containers:
            - name: pytorch
              image: example.test/train:1
