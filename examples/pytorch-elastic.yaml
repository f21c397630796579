# Training that goes on while workers come and go. It takes about two minutes; meanwhile, try
#
#   kubectl logs --follow pytorch-elastic-worker-0
#   kubectl scale pytorchjob pytorch-elastic --replicas=3
#   kubectl scale pytorchjob pytorch-elastic --replicas=1
#
# At each change torchrun restarts the script on all workers, with the new world size.
#
# The image exists on the local cluster's real node. Elsewhere, use any image with PyTorch.
apiVersion: v1
kind: ConfigMap
metadata:
  name: pytorch-elastic
data:
  # Read at every step, so it can be edited while the job runs.
  steps: "500"
  train.py: |
    import time
    from pathlib import Path

    import torch
    import torch.distributed as dist

    dist.init_process_group("gloo")
    rank, ranks = dist.get_rank(), dist.get_world_size()

    # Each pod keeps its own checkpoint. A newcomer has none, so all resume from the latest.
    checkpoint = Path("/checkpoint/state.pt")
    states = [None] * ranks
    mine = torch.load(checkpoint) if checkpoint.exists() else (0, torch.zeros(1))
    dist.all_gather_object(states, mine)
    step, slope = max(states, key=lambda state: state[0])
    slope.requires_grad_()

    def finished():
        # Pods see an edit at different moments, and must stop at the same step.
        votes = torch.tensor(int(step >= int(Path("/scripts/steps").read_text())))
        dist.all_reduce(votes)
        return votes > 0

    while not finished():
        x = torch.randn(32)
        [gradient] = torch.autograd.grad((slope * x - 3 * x).square().mean(), slope)
        dist.all_reduce(gradient)
        slope.data -= 0.1 * gradient / ranks
        step += 1
        print(f"rank {rank} of {ranks}: step {step} slope {slope.item():.4f}")

        # By renaming, since torchrun may stop this process at any moment.
        torch.save((step, slope.data), checkpoint.with_suffix(".new"))
        checkpoint.with_suffix(".new").replace(checkpoint)
        time.sleep(0.2)  # Stands for the work of a real model.

    dist.destroy_process_group()
---
apiVersion: kubeflow.org/v1
kind: PyTorchJob
metadata:
  name: pytorch-elastic
spec:
  nprocPerNode: "1"
  elasticPolicy:
    minReplicas: 1
    maxReplicas: 3
    # To those that stay, a worker that leaves is a failure.
    maxRestarts: 10
    rdzvConf:
      # Seconds to wait for more workers once there are enough. The default is 30.
      - {key: last_call_timeout, value: "2"}
  pytorchReplicaSpecs:
    Worker:
      replicas: 2
      restartPolicy: OnFailure
      template:
        spec:
          containers:
            - name: pytorch
              image: example.test/pytorch:2.13
              command: [torchrun, /scripts/train.py]
              env:
                - {name: OMP_NUM_THREADS, value: "1"}
                # Without it, a worker that joins late hangs for a minute and torchrun exits.
                - {name: TORCH_DISABLE_SHARE_RDZV_TCP_STORE, value: "1"}
              volumeMounts:
                - {name: scripts, mountPath: /scripts}
                - {name: checkpoint, mountPath: /checkpoint}
          volumes:
            - name: scripts
              configMap: {name: pytorch-elastic}
            - name: checkpoint
              emptyDir: {}
