"""What we expect a job to cost a quota is what the API server then charges."""

import pytest

from controller.api.quantities import parse_quantity
from controller.kube.resources import PODS
from tests.support.admission import (
    amend,
    cluster_scoped,
    limit_pods,
    named,
    pod,
    wait_until_refused,
    webhook,
)
from tests.support.jobs import IMAGE, mpi, pytorch, role
from tests.support.lifecycle import becomes
from tests.support.outcomes import refused, wait_until_running
from tests.support.waiting import eventually

pytestmark = pytest.mark.quick


def asks(requests=None, limits=None, **container):
    return {"resources": {"requests": requests or {}, "limits": limits or {}}, **container}


def workers(**options):
    return pytorch(roles={"Worker": role(2, **options)})


def init(name, cpu, **container):
    return asks({"cpu": cpu}, name=name, image=IMAGE, **container)


SCRATCH = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "2Gi"}}}
# The resource, the job, and what the whole job costs.
COSTS = {
    "a limit as the request": ("cpu", workers(container=asks(limits={"cpu": "1.5"})), "3"),
    "limits": ("limits.memory", workers(container=asks(limits={"memory": "1Gi"})), "2Gi"),
    "init containers and sidecars": (
        "requests.cpu",
        workers(
            container=asks({"cpu": "1"}),
            initContainers=[init("proxy", "1", restartPolicy="Always"), init("fetch", "3")],
        ),
        "8",
    ),
    "huge pages": (
        "hugepages-2Mi",
        workers(container=asks({"cpu": "1"}, {"hugepages-2Mi": "4Mi"})),
        "8Mi",
    ),
    "services": ("services", pytorch(), "3"),
    "a launcher's pod": ("count/pods", mpi(), "3"),
    "a launcher's Job": ("count/jobs.batch", mpi(), "1"),
    "the SSH keys": ("secrets", mpi(), "1"),
    "ephemeral volumes": (
        "requests.storage",
        workers(volumes=[{"name": "v", "ephemeral": {"volumeClaimTemplate": {"spec": SCRATCH}}}]),
        "4Gi",
    ),
}


def assert_costs(api, controller, job, resource, cost, **spec):
    """It does not fit in nothing, says what it needs, and then uses exactly that much."""
    quota = limit_pods(api, {resource: "0"}, **spec)
    job = api.create(job)
    eventually(lambda: f"needs {cost} {resource}" in api.wait_for(job, "Blocked")["message"])
    assert api.list(PODS) == {}

    api.patch(quota, {"spec": {"hard": {resource: cost}}})

    becomes(
        lambda: parse_quantity(api.refresh(quota)["status"]["used"][resource]), parse_quantity(cost)
    )
    assert refused(controller, "create", "pods") == []


@pytest.mark.parametrize("case", COSTS)
def test_any_counted_resource(api, controller, case):
    resource, job, cost = COSTS[case]
    assert_costs(api, controller, job, resource, cost)


def test_the_defaults_of_a_limit_range(api, controller):
    limits = [{"type": "Container", "default": {"cpu": "2"}, "max": {"cpu": "4"}}]
    api.create(named("LimitRange", "defaults", spec={"limits": limits}))
    wait_until_refused(api, pod(container=asks(limits={"cpu": "5"})), "maximum cpu")

    assert_costs(api, controller, workers(), "requests.cpu", "4")


def test_a_scope_counts_only_the_pods_in_it(api, controller):
    name = api.namespace
    scope = {"scopeName": "PriorityClass", "operator": "In", "values": [name]}
    job = pytorch(roles={"Master": role(), "Worker": role(2, priorityClassName=name)})
    limit_pods(api, {"pods": "0"}, "batch", scopes=["Terminating"])

    priority = named("PriorityClass", name, "scheduling.k8s.io/v1", value=1)
    with cluster_scoped(api, "priorityclasses", priority):
        assert_costs(api, controller, job, "pods", "2", scopeSelector={"matchExpressions": [scope]})


def test_a_container_that_a_webhook_injects(api, controller):
    def inject(_):
        return amend({"op": "add", "path": "/spec/containers/-", "value": init("proxy", "1")})

    quota = limit_pods(api, {"cpu": "3"})
    with webhook(api, inject, mutating=True):
        job = api.create(workers(container=asks({"cpu": "1"})))
        assert "needs 4 cpu" in api.wait_for(job, "Blocked", "QuotaExceeded")["message"]
        assert api.list(PODS) == {}

        api.patch(quota, {"spec": {"hard": {"cpu": "4"}}})
        wait_until_running(api, job, 2)
