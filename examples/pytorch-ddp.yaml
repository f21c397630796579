# Three ranks fit a small network with DistributedDataParallel over gloo, each on its own data.
# torchrun needs no flags: it reads the PET_* variables that the controller sets.
#
# The image exists on the local cluster's real node. Elsewhere, use any image with PyTorch.
apiVersion: v1
kind: ConfigMap
metadata:
  name: pytorch-ddp
data:
  train.py: |
    import hashlib

    import torch
    import torch.distributed as dist
    import torch.distributed.nn  # If DDP imported it later, it would keep the process group alive.
    from torch import nn

    dist.init_process_group("gloo")
    rank, ranks = dist.get_rank(), dist.get_world_size()

    # Ranks draw different weights and different data, so only DDP can keep them in step.
    torch.manual_seed(rank)
    model = nn.parallel.DistributedDataParallel(
        nn.Sequential(nn.Linear(2, 32), nn.Tanh(), nn.Linear(32, 1))
    )
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)

    for step in range(201):
        x = torch.rand(128, 2) * 2 - 1
        y = torch.sin(3 * x[:, :1]) + x[:, 1:] ** 2
        loss = nn.functional.mse_loss(model(x), y)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 25 == 0:
            print(f"rank {rank} step {step} loss {loss.item():.4f}", flush=True)

    weights = nn.utils.parameters_to_vector(model.parameters()).tolist()
    digest = hashlib.sha256(repr(weights).encode()).hexdigest()[:16]
    print(f"rank {rank} weights {digest}", flush=True)

    # The job ends with the master, so every rank has printed before this lets the master go on.
    digests = [None] * ranks
    dist.all_gather_object(digests, digest)
    # While the model lives, so do gloo's threads, and they can abort the process as it exits.
    del model
    dist.destroy_process_group()
    if len(set(digests)) > 1:
        raise SystemExit(f"the ranks' weights differ: {digests}")
    if rank == 0:
        print(f"all {ranks} ranks hold the same weights")
---
apiVersion: kubeflow.org/v1
kind: PyTorchJob
metadata:
  name: pytorch-ddp
spec:
  nprocPerNode: "1"
  pytorchReplicaSpecs:
    Master:
      replicas: 1
      restartPolicy: Never
      template: &pod
        spec:
          containers:
            - name: pytorch
              image: example.test/pytorch:2.13
              command: [torchrun, /scripts/train.py]
              env:
                - {name: OMP_NUM_THREADS, value: "1"}
              volumeMounts:
                - {name: scripts, mountPath: /scripts}
          volumes:
            - name: scripts
              configMap: {name: pytorch-ddp}
    Worker:
      replicas: 2
      restartPolicy: Never
      template: *pod
