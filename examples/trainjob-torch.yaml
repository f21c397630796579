# Two nodes of two processes each add up their ranks. It needs `trainwarden run --trainjob`, and the
# runtime torch-distributed, which the sandbox has.
apiVersion: trainer.kubeflow.org/v1alpha1
kind: TrainJob
metadata:
  name: trainjob-torch
spec:
  runtimeRef: {name: torch-distributed}
  trainer:
    numNodes: 2
    numProcPerNode: 2
    command:
      - torchrun
      - --no-python
      - python
      - -c
      - |
        import torch
        import torch.distributed as dist

        dist.init_process_group("gloo")
        total = torch.tensor(10 ** dist.get_rank())
        dist.all_reduce(total)
        print(f"rank {dist.get_rank()} of {dist.get_world_size()}: sum {total.item()}\n", end="")
        dist.barrier()
        dist.destroy_process_group()
