"""Causes and leftovers beyond the plainest form of each."""

import json

import pytest

from controller.kube.resources import PODS
from tests.support.admission import named, pod, wait_until_refused
from tests.support.jobs import IMAGE, mpi, pytorch, role
from tests.support.kinds import tf
from tests.support.lifecycle import (
    becomes,
    edit_role,
    existing,
    history,
    launcher_pods,
    name_of,
    replacement,
    restarts,
    running_launcher,
    uid_of,
)
from tests.support.outcomes import wait_for_event, wait_until_running
from tests.support.waiting import eventually

pytestmark = pytest.mark.quick

NOWHERE = {"nodeSelector": {"pool": "absent"}}
ANYWHERE = {"template": {"spec": {"nodeSelector": None}}}


def test_a_fix_reaches_a_launcher_through_a_new_job(api, controller):
    job = api.create(mpi(roles={"Launcher": role(**NOWHERE), "Worker": role(2)}))
    api.wait_for(job, "Blocked", "Unschedulable")

    edit_role(api, job, "Launcher", ANYWHERE)

    wait_until_running(api, job)
    assert restarts(api, job)[0] == 0


def test_a_pod_that_has_run_keeps_its_template_and_the_advice_says_so(api, controller, nodes, cli):
    job = api.create(pytorch(roles={"Master": role()}))
    nodes.exit("j-master-0", 1)
    nodes.wait("j-master-0", "CrashLoopBackOff")
    api.wait_for(job, "Blocked", "CrashLoopBackOff")
    old = existing(api, "j-master-0")

    fixed = [{"name": "pytorch", "image": IMAGE, "args": ["--fixed"]}]
    edit_role(api, job, "Master", {"template": {"spec": {"containers": fixed}}})

    eventually(lambda: "Delete that pod" in cli("explain", "j").stdout)
    assert uid_of(api.refresh(old)) == uid_of(old)
    api.delete(old)
    assert replacement(api, old)["spec"]["containers"][0]["args"] == ["--fixed"]


def test_a_limit_range_that_refuses_the_users_container_does_not_blame_ours(api, controller):
    limits = [{"type": "Container", "max": {"memory": "1Gi"}}]
    api.create(named("LimitRange", "ceiling", spec={"limits": limits}))
    large = {"resources": {"limits": {"memory": "2Gi"}}}
    wait_until_refused(api, pod(container=large), "maximum memory")

    job = api.create(pytorch(roles={"Master": role(), "Worker": role(container=large)}))

    assert "trainwarden adds" not in api.wait_for(job, "Failed", "PodRejected")["message"]


def test_deleting_a_launchers_pod_blames_no_job_controller(api, start_controller):
    start_controller("--blocked-after=1s")
    job = api.create(mpi())
    wait_until_running(api, job)
    job, old = api.refresh(job), running_launcher(api, job)

    api.delete(old)

    eventually(lambda: uid_of(running_launcher(api, job)) != uid_of(old))
    assert "LauncherNotStarted" not in json.dumps(history(api, job))


def test_a_launchers_failure_names_a_worker_that_restarted_before_it(api, controller, nodes):
    roles = {"Launcher": role(1, "Never"), "Worker": role(2, "OnFailure")}
    job = api.create(mpi(roles=roles, policy={"backoffLimit": 0, "cleanPodPolicy": "All"}))
    wait_until_running(api, job)

    nodes.exit("j-worker-0", 139)
    nodes.exit(name_of(launcher_pods(api, job)[0]), 1)

    message = api.wait_for(job, "Failed")["message"]
    assert "j-worker-0" in message
    assert "code 139" in message


def test_a_long_termination_message_keeps_its_end(api, controller, nodes, cli):
    job = api.create(pytorch(roles={"Master": role(1, "Never")}))
    trace = (
        "Traceback:\n" + '  File "train.py", line 1, in step\n' * 100 + "ValueError: loss is NaN"
    )

    nodes.exit("j-master-0", 1, message=trace)

    assert api.wait_for(job, "Failed")["message"].endswith("ValueError: loss is NaN")
    assert json.loads(cli("explain", "j", "-ojson").stdout)["firstFailure"].endswith("is NaN")


def test_a_worker_that_fails_after_the_success_is_reported_for_good(api, controller, nodes, cli):
    job = api.create(tf(specs={"Chief": role(), "Worker": role()}))
    wait_until_running(api, job, 2)
    nodes.exit("j-chief-0")
    api.wait_for(job, "Succeeded")

    nodes.exit("j-worker-0", 3)

    assert "code 3" in wait_for_event(api, job, "LateFailure")["message"]
    api.delete(existing(api, "j-worker-0"))
    becomes(lambda: api.get(PODS, "j-worker-0"), None)
    assert "After the end, pod j-worker-0" in cli("wait", "j").stdout
