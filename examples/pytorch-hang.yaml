# In the first attempt one rank hangs. The agent names it and its line, and the processes start
# again in the same pods. Meanwhile, try
#
#   trainwarden stacks pytorch-hang
#   trainwarden explain pytorch-hang
#
# The image exists on the local cluster's real node. Elsewhere, use any image with PyTorch.
apiVersion: v1
kind: ConfigMap
metadata:
  name: pytorch-hang
data:
  train.py: |
    import os
    import time

    import torch
    import torch.distributed as dist

    attempt = os.environ["TRAINWARDEN_ATTEMPT"]

    def load_batch(step):
        if attempt == "1" and dist.get_rank() == 1 and step == 2:
            time.sleep(1e6)  # Stands for a read from storage that never returns.
        return torch.ones(4)

    dist.init_process_group("gloo")
    for step in range(4):
        dist.all_reduce(load_batch(step))
        if dist.get_rank() == 0:
            print(f"attempt {attempt} has done step {step}")
    dist.destroy_process_group()
---
apiVersion: kubeflow.org/v1
kind: PyTorchJob
metadata:
  name: pytorch-hang
  annotations:
    trainwarden.io/agent: "true"
    # A real job needs minutes here.
    trainwarden.io/hang-timeout: 10s
    trainwarden.io/restart-scope: job
    trainwarden.io/restart-in-place: "true"
spec:
  nprocPerNode: "1"
  runPolicy:
    backoffLimit: 3
  pytorchReplicaSpecs:
    Master:
      replicas: 1
      restartPolicy: OnFailure
      template: &pod
        spec:
          containers:
            - name: pytorch
              image: example.test/pytorch:2.13
              command: [python, /scripts/train.py]
              env:
                - {name: OMP_NUM_THREADS, value: "1"}
              volumeMounts:
                - {name: scripts, mountPath: /scripts}
          volumes:
            - name: scripts
              configMap: {name: pytorch-hang}
    Worker:
      replicas: 1
      restartPolicy: OnFailure
      template: *pod
