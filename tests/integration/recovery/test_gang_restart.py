"""`restart-scope: job`: one rank's failure renews every pod, once, at one charge."""

import pytest

from controller.kube.resources import BATCH_JOBS
from tests.support.jobs import env_of, mpi, pytorch, recovering, role
from tests.support.lifecycle import (
    becomes,
    name_of,
    phases,
    replacement,
    restarts,
    running_launcher,
    uid_of,
    uids,
    wait_for_attempt,
    wait_for_pass,
)
from tests.support.outcomes import wait_until_running

pytestmark = pytest.mark.quick


def gang(api, document=None, **policy):
    job = api.create(recovering(document or pytorch(policy=policy), restart_scope="job"))
    return job, wait_for_attempt(api, job, 1)


def test_one_incident_is_one_charge_and_its_first_failure_the_cause(api, controller, nodes):
    job, first = gang(api, backoffLimit=1)
    assert {pod["spec"]["restartPolicy"] for pod in first.values()} == {"Never"}

    controller.kill()  # So that all three failures are news at once.
    nodes.exit("j-worker-1", 137, reason="OOMKilled")
    nodes.exit("j-master-0", 1)
    nodes.exit("j-worker-0", 1)
    controller.start()

    second = wait_for_attempt(api, job, 2)
    assert not set(map(uid_of, first.values())) & set(map(uid_of, second.values()))
    number, [restart] = restarts(api, job)
    assert (number, restart["charged"]) == (1, True)
    assert "j-worker-1" in restart["cause"]
    assert "OOMKilled" in restart["cause"]

    nodes.exit("j-worker-0", 3)
    assert "code 3" in api.wait_for(job, "Failed", "BackoffLimitExceeded")["message"]


@pytest.mark.parametrize("victim", ["worker", "launcher", "deleted launcher", "deleted Job"])
def test_an_mpijob_renews_launcher_and_workers_together(api, controller, nodes, victim):
    job, first = gang(api, mpi(policy={"backoffLimit": 1}))
    launcher, [old_job] = running_launcher(api, job), api.children(job, BATCH_JOBS).values()

    if victim.startswith("deleted"):
        api.delete(old_job if victim.endswith("Job") else launcher)
    else:
        nodes.exit("j-worker-1" if victim == "worker" else name_of(launcher), 9)

    second = wait_for_attempt(api, job, 2)
    assert not set(map(uid_of, first.values())) & set(map(uid_of, second.values()))
    assert replacement(api, old_job)["spec"]["backoffLimit"] == 0
    number, [restart] = restarts(api, job)
    assert (number, restart["charged"]) == (1, not victim.startswith("deleted"))
    nodes.exit(name_of(running_launcher(api, job)), 0)
    api.wait_for(job, "Succeeded")


def test_an_mpijob_runs_out_of_retries_and_keeps_its_deadline(api, controller):
    crashing = {"Launcher": role(script="exit 4 after 0"), "Worker": role()}
    jobs = {
        "BackoffLimitExceeded": mpi("crashes", crashing, policy={"backoffLimit": 1}),
        "DeadlineExceeded": mpi("runs-on", policy={"activeDeadlineSeconds": 3}),
    }
    for document in jobs.values():
        api.create(recovering(document, restart_scope="job"))

    for reason, job in jobs.items():
        api.wait_for(job, "Failed", reason)
        becomes(lambda job=job: "Running" in phases(api, job).values(), False)
    assert restarts(api, jobs["BackoffLimitExceeded"])[0] == 1


def test_a_new_default_reaches_new_jobs_and_restarts_no_running_one(api, start_controller, nodes):
    controller = start_controller()
    old = api.create(pytorch("old"))
    wait_until_running(api, old)
    pods = uids(api, old)
    controller.stop()

    controller = start_controller("--restart-scope=job")
    new = api.create(pytorch("new"))
    opted_out = api.create(recovering(pytorch("out"), restart_scope="pod"))
    wait_for_attempt(api, new, 1)
    for pod in api.wait_for_pods(opted_out, 3).values():
        assert "TRAINWARDEN_ATTEMPT" not in env_of(pod)
    nodes.exit("old-worker-0", 1)
    becomes(lambda: restarts(api, old)[0], 1)
    wait_for_pass(api, controller)
    assert uids(api, old) == pods

    # And back: pods that were made for gang restarts still get them.
    controller.stop()
    start_controller()
    before = set(uids(api, new).values())
    nodes.exit("new-worker-0", 1)
    becomes(lambda: before & set(uids(api, new).values()), set())
    wait_until_running(api, new)
