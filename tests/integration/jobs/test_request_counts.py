"""What a job costs the API server. Speed rests on these counts, which unlike times are exact."""

from collections import Counter

import pytest

from controller.kube.resources import SERVICES
from tests.support.jobs import mpi, pytorch, role
from tests.support.lifecycle import becomes, counts, status, wait_for_pass
from tests.support.outcomes import wait_until_running
from tests.support.records import wait_for_record

pytestmark = pytest.mark.quick

WORKERS = 40


def cost_of(controller, action):
    """Its requests in the namespace during `action`, by verb and resource. It ends stopped."""
    action()
    controller.stop()  # Events are written in the background, and now all are.
    tally = Counter()
    for request in controller.requests():
        target, uri = request.get("objectRef", {}), request["requestURI"]
        informs = request["verb"] == "watch" or "limit=50" in uri
        if target.get("namespace") and not informs:
            verb = "dry-run" if "dryRun" in uri else request["verb"]
            tally[f"{verb} {target.get('subresource') or target['resource']}"] += 1
    return tally


def silent(replicas=1):
    return role(replicas, script="manual", nodeName="simulated-0")


def test_starting_a_pytorch_job(api, controller):
    def start():
        job = api.create(pytorch(roles={"Master": silent(), "Worker": silent(2)}))
        api.wait_for(job, "Created")
        api.wait_for_pods(job, 3)
        becomes(lambda: len(api.children(job, SERVICES)), 3)

    tally = cost_of(controller, start)

    # One for pods and one for Services, or two of each if a slow server made the pass yield.
    assert 2 <= tally.pop("create events") <= 4
    assert tally == {"dry-run pods": 1, "create pods": 3, "create services": 3, "update status": 1}


def test_an_mpijob_costs_one_request_per_worker_and_a_few_more(api, controller):
    def start():
        job = api.create(mpi(roles={"Launcher": silent(), "Worker": silent(WORKERS)}))
        api.wait_for_pods(job, WORKERS + 1)
        becomes(lambda: "Launcher" in status(api, job).get("replicaStatuses", {}), True)

    tally = cost_of(controller, start)

    assert tally.pop("create pods") == WORKERS
    once = ("create services", "create configmaps", "create secrets", "create jobs")
    assert [tally.pop(each) for each in once] == [1] * len(once)
    assert tally.total() <= WORKERS / 2, tally


def test_pods_that_change_together_share_a_status_write(api, start_controller, nodes):
    first = start_controller()
    job = api.create(pytorch(roles={"Worker": silent(WORKERS)}))
    pods = api.wait_for_pods(job, WORKERS)
    first.stop()
    for name in pods:
        nodes.start(name)

    tally = cost_of(
        start_controller(),
        lambda: becomes(lambda: counts(api, job), {"Worker": {"active": WORKERS}}),
    )

    assert tally == {"update status": 1, "patch pytorchjobs": 1}


def test_a_restart_costs_nothing_for_jobs_that_run_or_have_ended(api, start_controller):
    first = start_controller()
    running = [api.create(pytorch("torch")), api.create(mpi("mpi"))]
    done = api.create(pytorch("done", {"Master": role(script="exit 0 after 0")}))
    for job in running:
        wait_until_running(api, job)
    api.wait_for(done, "Succeeded")
    wait_for_record(api, done)
    first.stop()

    second = start_controller()

    assert cost_of(second, lambda: wait_for_pass(api, second)) == {}
