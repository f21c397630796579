"""A TrainJob's devices: the claims of its nodes, and how many processes they call for."""

import re
from collections.abc import Iterator

from controller.api.devices import Tally, amounts_of
from controller.api.quantities import ONE, parse_quantity
from controller.api.schema import Json, SpecWarning
from controller.kinds.trainjob.jobset import JobSet, ReplicatedJob, named, set_by

_PATH = "spec.trainer.numProcPerNode"
# Extended resources that are surely no accelerators.
_PLUMBING = re.compile(r"rdma|efa|sriov|hca|nic|fuse|net|eni|(^|/)ib|kubernetes\.io/")


def add_claims(job: ReplicatedJob, claims: list[Json]) -> None:
    """Each replaces the pod's claim of that name, and the main container uses the whole of it."""
    if claims := named(claims):
        set_by("name", job.pod_spec, "resourceClaims", claims)
        uses = [{"name": each["name"]} for each in claims]
        set_by("name", job.main.setdefault("resources", {}), "claims", uses)


def devices_of(jobset: JobSet, job: ReplicatedJob) -> Tally:
    """Those of its main container."""
    return jobset.devices.of_container(job.pod_spec, job.main)


def torch_processes(jobset: JobSet, job: ReplicatedJob, given: int | str | None) -> int | str:
    """`auto` finds GPUs. Without one, torchrun may count the cores of the whole node instead."""
    if given and given != "cpu":
        return given
    devices = Tally() if given else devices_of(jobset, job)
    if devices.has_gpu or devices.may_be_more:
        return "auto"
    if devices.number:
        return devices.number
    resources = job.main.get("resources", {})
    cpu = resources.get("requests", {}).get("cpu") or resources.get("limits", {}).get("cpu", "1")
    return max(-(-parse_quantity(cpu) // ONE), 1)


def process_warnings(jobset: JobSet, trainer: Json) -> Iterator[SpecWarning]:
    """Says where the number of processes may not be the number of devices."""
    policy, lead = jobset.ml_policy, jobset.trainer
    of_runtime = policy.get("torch", {}).get("numProcPerNode", "auto")
    if trainer.get("numProcPerNode", of_runtime) != "auto" or lead is None:
        return
    if "mpi" in policy and policy["mpi"]["numProcPerNode"] == 1:
        tallies = [devices_of(jobset, job) for job in jobset.nodes]
        if any(each.may_be_more for each in tallies):
            problem = "has no number, and the number of devices in a node's claim is not known"
            yield SpecWarning(_PATH, f"{problem}, so it may get too few slots; set one")
    elif "torch" in policy and devices_of(jobset, lead) == Tally():
        others = [n for n in amounts_of(lead.main) if "/" in n and not _PLUMBING.search(n)]
        if others:
            problem = (
                f"has no number, so torchrun starts a process for each CPU, not for {others[0]}"
            )
            fix = "set one, unless the controller's --accelerators has that resource"
            yield SpecWarning(_PATH, f"{problem}; {fix}")
