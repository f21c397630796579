"""A user of Kubeflow Trainer's SDK, run with its Python. Prints what it saw."""

import json
import sys

from kubeflow.trainer import CustomTrainer, KubernetesBackendConfig, TrainerClient


def with_torch():
    import time

    import torch
    import torch.distributed as dist

    dist.init_process_group("gloo")
    weight = torch.zeros(1, requires_grad=True)
    # Alone, each rank would learn its own number. Together they learn the mean.
    for _ in range(100):
        (weight - 10 * dist.get_rank()).square().backward()
        dist.all_reduce(weight.grad)
        with torch.no_grad():
            weight -= 0.1 * weight.grad
        weight.grad = None
        time.sleep(0.02)
    print(f"rank {dist.get_rank()} of {dist.get_world_size()}: weight {weight.item():.2f}")
    dist.barrier()
    dist.destroy_process_group()


def with_mpi():
    import socket
    import time

    from mpi4py import MPI

    time.sleep(3)
    hosts = MPI.COMM_WORLD.gather(socket.gethostname().split("-", 1)[1])
    if hosts:
        print("hosts", *sorted(hosts))


def main(kubeconfig, namespace, timeout, runtime):
    config = KubernetesBackendConfig(config_file=kubeconfig, namespace=namespace)
    client = TrainerClient(backend_config=config)
    function = with_mpi if runtime == "mpi-distributed" else with_torch
    trainer = CustomTrainer(func=function, num_nodes=2, env={"OMP_NUM_THREADS": "1"})
    chosen = {"runtime": runtime} if runtime != "default" else {}
    name = client.train(trainer=trainer, **chosen)

    def wait_for(status):
        job = client.wait_for_job_status(name, {status}, timeout=int(timeout), polling_interval=1)
        return job.status, {step.name: step.status for step in job.steps}

    seen = {
        "runtimes": sorted(each.name for each in client.list_runtimes()),
        "first": wait_for("Running"),
        "then": wait_for("Complete"),
        "listed": [job.name == name for job in client.list_jobs()],
    }
    # An MPI job's workers are deleted when it completes, so only its launcher keeps a log.
    steps = ["node-0"] if function is with_mpi else seen["then"][1]
    seen["logs"] = {step: list(client.get_job_logs(name, step=step)) for step in steps}
    seen["events"] = [(e.involved_object_kind, e.reason) for e in client.get_job_events(name)]
    client.delete_job(name)
    print(json.dumps({**seen, "listed after deleting": client.list_jobs()}))


if __name__ == "__main__":
    main(*sys.argv[1:])
