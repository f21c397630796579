"""A user of Kubeflow's SDK, run with its Python. Prints what it saw."""

import json
import sys

from kubeflow.training import TrainingClient


def train():
    """The SDK sends this function's source to the pods, and runs it under a bare torchrun."""
    import torch
    import torch.distributed as dist

    dist.init_process_group("gloo")
    total = torch.tensor(10 ** dist.get_rank())
    dist.all_reduce(total)
    print(f"rank {dist.get_rank()} of {dist.get_world_size()}: sum {total.item()}")
    dist.barrier()
    dist.destroy_process_group()


def main(kubeconfig, namespace, timeout):
    client = TrainingClient(config_file=kubeconfig, namespace=namespace)

    def listed():
        return sorted(job.metadata.name for job in client.list_jobs())

    client.create_job(
        name="sdk",
        train_func=train,
        base_image="example.test/pytorch:2.13",
        num_workers=2,
        num_procs_per_worker=1,
    )
    job = client.wait_for_job_conditions("sdk", wait_timeout=int(timeout), polling_interval=1)
    logs, events = client.get_job_logs("sdk", verbose=True)
    seen = {
        "last condition": job.status.conditions[-1].type,
        "is": [
            state
            for state in ("created", "running", "restarting", "succeeded", "failed")
            if getattr(client, f"is_job_{state}")("sdk")
        ],
        "listed": listed(),
        "pods": sorted(client.get_job_pod_names("sdk")),
        "logs": logs,
        "worker logs": client.get_job_logs(
            "sdk", is_master=False, replica_type="worker", replica_index=0
        )[0],
        "events": events,
    }
    client.delete_job("sdk")
    print(json.dumps({**seen, "listed after deleting": listed()}))


if __name__ == "__main__":
    main(*sys.argv[1:])
