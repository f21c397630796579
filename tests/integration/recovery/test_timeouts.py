"""`start-timeout`, `force-delete-after` and `sidecar-grace`."""

import pytest

from tests.support.jobs import IMAGE, mpi, pytorch, recovering, role
from tests.support.lifecycle import (
    annotate,
    becomes,
    counts,
    existing,
    launcher_job,
    launcher_pods,
    name_of,
    phases,
    replacement,
    running_launcher,
)
from tests.support.outcomes import wait_for_event
from tests.support.waiting import eventually

pytestmark = pytest.mark.quick

PROXY = [{"name": "proxy", "image": IMAGE}]


def half_a_gang(name="j", **spec):
    roles = {"Master": role(), "Worker": role(2, nodeSelector={"gpu": "none"})}
    return pytorch(name, roles, **spec)


def test_an_incomplete_gang_fails_with_its_cause_and_frees_what_it_holds(api, start_controller):
    start_controller("--start-timeout=4s")
    exempt, job = (
        api.create(recovering(half_a_gang(name), start_timeout="off")) for name in ("exempt", "j")
    )
    api.wait_for(job, "Blocked", "Unschedulable")
    becomes(lambda: counts(api, job), {"Master": {"active": 1}})

    annotate(api, job, {"trainwarden.io/start-timeout": None})

    message = api.wait_for(job, "Failed", "StartTimeout")["message"]

    assert "j-worker-0 and 1 more had not started" in message
    assert "Unschedulable" in message
    becomes(lambda: phases(api, job), {"master-0": "Failed"})
    api.wait_for(exempt, "Blocked", "Unschedulable")


def test_a_pod_on_a_lost_node_is_forced_out_and_replaced(api, controller, nodes):
    silent = {"Master": role(script="manual", terminationGracePeriodSeconds=1)}
    job = api.create(recovering(pytorch(roles=silent), force_delete_after="1s"))
    nodes.start("j-master-0")
    master = existing(api, "j-master-0")

    api.delete(master)

    replacement(api, master)
    assert "j-master-0" in wait_for_event(api, job, "ForceDeletedPod")["message"]


def test_so_is_a_launcher_whose_job_would_wait_for_ever(api, controller, nodes):
    silent = {"Launcher": role(script="manual", terminationGracePeriodSeconds=1), "Worker": role()}
    job = api.create(recovering(mpi(roles=silent), force_delete_after="1s"))
    [pod] = eventually(lambda: launcher_pods(api, job))
    nodes.start(name_of(pod))
    old = launcher_job(api, job)

    api.delete(pod)

    replacement(api, old)
    becomes(lambda: [name_of(each) == name_of(pod) for each in launcher_pods(api, job)], [False])


def test_so_is_a_launcher(api, controller, nodes):
    roles = {"Launcher": role(sidecars=PROXY), "Worker": role()}
    job = api.create(recovering(mpi(roles=roles), sidecar_grace="0"))

    nodes.exit(name_of(running_launcher(api, job)), 0, container="main")

    api.wait_for(job, "Succeeded")
    becomes(lambda: phases(api, job).get("launcher") == "Running", False)
