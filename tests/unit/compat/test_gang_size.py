"""A PodGroup's `minMember` and `minResources`."""

import pytest
from kubernetes.utils.quantity import parse_quantity

from controller.kinds.pod_groups import min_member, min_resources
from tests.support.jobs import mpi, pytorch, role
from tests.support.kinds import parsed

PRIORITIES = {"high": 1000, "low": -5}


def costing(replicas=1, priority=None, limits=None, **requests):
    resources = {"requests": requests, "limits": limits}
    return role(replicas, container={"resources": resources}, priorityClassName=priority)


def policy(**fields):
    return {"schedulingPolicy": fields}


def amounts(resources):
    return {name: parse_quantity(quantity) for name, quantity in resources.items()}


def cost(document):
    return amounts(min_resources(parsed(document), PRIORITIES) or {})


@pytest.mark.parametrize(
    ("document", "members"),
    [
        (pytorch(), 3),
        (pytorch(policy=policy(minAvailable=2)), 2),
        (pytorch(schedulingPolicy={"minAvailable": 2}), 2),
        (mpi(), 3),
        (mpi(runLauncherAsWorker=True), 3),
        (mpi("j", {"Launcher": role()}, launcherCreationPolicy="WaitForWorkersReady"), 1),
        # The launcher waits for the workers, so they must not wait for it.
        (mpi(launcherCreationPolicy="WaitForWorkersReady"), 2),
        (mpi(launcherCreationPolicy="WaitForWorkersReady", policy=policy(minAvailable=3)), 2),
        (mpi(launcherCreationPolicy="WaitForWorkersReady", policy=policy(minAvailable=1)), 1),
    ],
)
def test_members(document, members):
    assert min_member(parsed(document)) == members


@pytest.mark.parametrize(
    ("worker", "total"),
    [
        (costing(3, cpu="500m", memory="1536Mi"), {"cpu": "1500m", "memory": "4608Mi"}),
        (costing(3, cpu=0.1, memory="1G"), {"cpu": "300m", "memory": "3G"}),
        (costing(2, cpu=1, memory="1e3"), {"cpu": 2, "memory": 2000}),
        (costing(2, memory="0.5Gi"), {"memory": "1Gi"}),
        (costing(2, limits={"cpu": 4}), {"cpu": 8}),
        (costing(2, limits={"cpu": 4, "gpu": 1}, cpu=1), {"cpu": 2, "gpu": 2}),
        (role(2), {}),
    ],
)
def test_a_pod_costs_its_requests_or_else_its_limits_resource_by_resource(worker, total):
    assert cost(pytorch("j", {"Worker": worker})) == amounts(total)


def test_sidecars_count_and_init_containers_do_not():
    def container(name, cpu):
        return {"name": name, "image": "i", "resources": {"requests": {"cpu": cpu}}}

    worker = role(2, sidecars=[container("proxy", 1)], initContainers=[container("fetch", 50)])
    assert cost(pytorch("j", {"Master": costing(cpu=10), "Worker": worker})) == {"cpu": 12}


@pytest.mark.parametrize(("build", "lead"), [(pytorch, "Master"), (mpi, "Launcher")])
@pytest.mark.parametrize(
    ("of_lead", "of_workers", "cpus"),
    [
        (None, None, 102),
        ("high", None, 102),
        ("no-such-class", "low", 102),
        (None, "high", 3),
        ("low", "no-such-class", 3),
    ],
)
def test_a_partial_gang_is_its_most_important_pods(build, lead, of_lead, of_workers, cpus):
    specs = {"Worker": costing(4, of_workers, cpu=1), lead: costing(1, of_lead, cpu=100)}
    assert cost(build("j", specs, policy=policy(minAvailable=3))) == {"cpu": cpus}


def test_given_resources_stand():
    job = pytorch("j", {"Worker": costing(cpu=9)}, policy=policy(minResources={"memory": "1Gi"}))
    assert min_resources(parsed(job), PRIORITIES) == {"memory": "1Gi"}


def test_a_gang_of_none_costs_nothing():
    job = mpi("j", {"Launcher": costing(cpu=1)}, policy=policy(minAvailable=0))
    assert min_resources(parsed(job), PRIORITIES) is None
