# Training that loses a rank and carries on from its checkpoint. While it runs, try
#
#   kubectl delete pod pytorch-gang-restart-worker-0
#   trainwarden explain pytorch-gang-restart
#
# The image exists on the local cluster's real node. Elsewhere, use any image with PyTorch, and a
# shared volume in place of the hostPath.
apiVersion: v1
kind: ConfigMap
metadata:
  name: pytorch-gang-restart
data:
  # Read at every step, so it can be edited while the job runs.
  steps: "300"
  train.py: |
    import os
    import time
    from pathlib import Path

    import torch
    import torch.distributed as dist
    import torch.distributed.nn  # If DDP imported it later, it would keep the process group alive.
    from torch import nn

    dist.init_process_group("gloo")
    model = nn.parallel.DistributedDataParallel(nn.Linear(1, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.02)

    checkpoint, step = Path("/checkpoints", f"{os.environ['NAMESPACE']}.pt"), 0
    if checkpoint.exists():
        step, weights = torch.load(checkpoint)
        model.load_state_dict(weights)
    print(f"attempt {os.environ['TRAINWARDEN_ATTEMPT']} starts at step {step}")

    def finished():
        votes = torch.tensor(int(step >= int(Path("/scripts/steps").read_text())))
        dist.all_reduce(votes)
        return votes > 0

    while not finished():
        x = torch.randn(64, 1)
        loss = nn.functional.mse_loss(model(x), 3 * x + 1)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        step += 1
        if dist.get_rank() == 0:
            # By renaming, since the process may be killed at any moment.
            torch.save((step, model.state_dict()), checkpoint.with_suffix(".new"))
            checkpoint.with_suffix(".new").replace(checkpoint)
        print(f"step {step} loss {loss.item():.6f}")
        time.sleep(0.2)  # Stands for the work of a real model.

    if dist.get_rank() == 0:
        checkpoint.unlink(missing_ok=True)
    # While the model lives, so do gloo's threads, and they can abort the process as it exits.
    del model
    dist.destroy_process_group()
---
apiVersion: kubeflow.org/v1
kind: PyTorchJob
metadata:
  name: pytorch-gang-restart
  annotations:
    trainwarden.io/restart-scope: job
    trainwarden.io/start-timeout: 10m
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
          terminationGracePeriodSeconds: 2
          containers:
            - name: pytorch
              image: example.test/pytorch:2.13
              command: [python, /scripts/train.py]
              env:
                - {name: OMP_NUM_THREADS, value: "1"}
                - {name: NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
              volumeMounts:
                - {name: scripts, mountPath: /scripts}
                - {name: checkpoints, mountPath: /checkpoints}
          volumes:
            - name: scripts
              configMap: {name: pytorch-gang-restart}
            - name: checkpoints
              hostPath: {path: /var/lib/checkpoints, type: DirectoryOrCreate}
    Worker:
      replicas: 2
      restartPolicy: OnFailure
      template: *pod
