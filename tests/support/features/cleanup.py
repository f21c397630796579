"""A job for each clean-up policy, and what it leaves."""

from controller.kube.resources import SERVICES
from tests.support.lifecycle import (
    becomes,
    counts,
    name_of,
    phases,
    status,
)

POLICIES = ("None", "Running", "All")


def one_per_policy(api, build, **policy):
    return {
        each: api.create(build(each.lower(), policy={"cleanPodPolicy": each, **policy}))
        for each in POLICIES
    }


def assert_left(api, job, pods):
    """Exactly these pods stay, and of a PyTorchJob their Services. `active` counts what runs."""
    name = name_of(job)
    services = {name} if job["kind"] == "MPIJob" else {f"{name}-{pod}" for pod in pods}
    running = list(pods.values()).count("Running")
    becomes(lambda: phases(api, job), pods)
    becomes(lambda: set(api.children(job, SERVICES)), services)
    becomes(lambda: sum(each.get("active", 0) for each in counts(api, job).values()), running)
    assert "completionTime" in status(api, job)
