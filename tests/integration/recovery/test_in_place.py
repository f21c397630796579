"""`restart-in-place`: a restart of the whole job keeps its healthy pods.

Each restart waits some seconds for its cause to settle, so jobs that can share a test do.
"""

import json

import pytest

from controller.api import labels
from controller.kube.resources import CONFIG_MAPS
from localcluster import SCRIPT_ANNOTATION
from tests.support.admission import limit_pods
from tests.support.chaos.verdict import overlapping
from tests.support.chaos.witness import Witness
from tests.support.controller import Controller
from tests.support.jobs import mpi, pytorch, recovering, role
from tests.support.lifecycle import (
    annotate,
    becomes,
    creations,
    edit_role,
    existing,
    name_of,
    phases,
    replacement,
    restarts,
    running_launcher,
    set_policy,
    uids,
    wait_for_attempt,
    wait_for_pass,
)
from tests.support.outcomes import wait_for_event
from tests.support.trainjobs import runtime, submit, trainer
from tests.support.waiting import eventually

IN_PLACE = {"agent": "true", "restart_in_place": "true", "restart_scope": "job"}


def ranks(replicas=1, restart=None, **options):
    return role(replicas, restart, command="train", **options)


def create(api, name="j", roles=None, build=pytorch, **policy):
    roles = roles or {"Master": ranks(), "Worker": ranks(2)}
    return api.create(recovering(build(name, roles, policy=policy), **IN_PLACE))


def marks(api, name):
    return existing(api, name)["metadata"]["annotations"]


def stored(api, job):
    return json.loads(api.refresh(job)["metadata"]["annotations"][labels.STATE])


def charges(api, job):
    return [each["charged"] for each in restarts(api, job)[1]]


def running(api, job, attempt, pods=3):
    """Waits until every pod runs that attempt, and returns their UIDs."""

    def of(pod):
        annotations, [main] = pod["metadata"]["annotations"], pod["status"]["containerStatuses"]
        is_past_gate = main["restartCount"] == int(annotations.get(labels.ATTEMPT_RUN, 0))
        return annotations[labels.ATTEMPT], is_past_gate and "running" in main["state"]

    becomes(lambda: list(map(of, api.children(job).values())), [(str(attempt), True)] * pods)
    if job["kind"] != "TrainJob":
        api.wait_for(job, "Running")
    return uids(api, job)


def replaced(api, job, first, pods=3):
    """Waits for the second attempt, and names the first's pods that are not part of it."""
    second = running(api, job, 2, pods)
    return {name for name, uid in first.items() if second.get(name) != uid}


def set_script(api, name, script):
    annotate(api, existing(api, name), {SCRIPT_ANNOTATION: script})


def wait_until_told_to_stop(api, *names):
    becomes(lambda: {marks(api, name).get(labels.STOP_ATTEMPT) for name in names}, {"1"})


@pytest.fixture(autouse=True)
def attempts_never_overlap(api):
    with Witness(api) as witness:
        yield
    assert not any(map(overlapping, witness.gated_pods.values()))


def test_pods_stay_and_the_charge_and_cause_are_those_of_a_gang_restart(api, controller, nodes):
    # On one node, so that the two causes can be the same to the letter.
    roles = {"Master": ranks(), "Worker": ranks(2, nodeName="simulated-0")}
    job = create(api, "kept", roles, backoffLimit=1)
    gang = api.create(recovering(pytorch("gang", roles), restart_scope="job"))
    first = running(api, job, 1)
    wait_for_attempt(api, gang, 1)

    for name in ("kept", "gang"):
        nodes.exit(f"{name}-worker-1", 137, reason="OOMKilled")
        nodes.exit(f"{name}-master-0", 1)

    assert replaced(api, job, first) == set()
    wait_for_attempt(api, gang, 2)
    (number, [ours]), (_, [theirs]) = restarts(api, job), restarts(api, gang)
    assert (number, ours["charged"]) == (1, True)
    assert "OOMKilled" in ours["cause"]
    assert ours["cause"] == theirs["cause"].replace("gang-", "kept-")

    nodes.exit("kept-master-0", 0)
    api.wait_for(job, "Succeeded")
    assert charges(api, job) == [True]


def test_the_barrier_holds_with_the_controller_killed_at_each_step(api, controller, nodes):
    job = create(api, backoffLimit=1)
    first = running(api, job, 1)
    for name in first:
        set_script(api, name, "manual")

    nodes.exit("j-worker-1", 3)
    eventually(lambda: stored(api, job)["restarting" if restarts(api, job)[0] else "cause"])
    controller.restart()

    wait_until_told_to_stop(api, "j-master-0", "j-worker-0")
    controller.kill()
    # As if it had died between its two patches.
    annotate(api, existing(api, "j-worker-0"), {labels.STOP_ATTEMPT: None})
    nodes.exit("j-master-0", 0)
    controller.start()
    wait_until_told_to_stop(api, "j-worker-0")
    wait_for_pass(api, controller)
    assert {marks(api, name)[labels.ATTEMPT] for name in first} == {"1"}

    controller.kill()
    nodes.exit("j-worker-0", 143)
    controller.start()
    running(api, job, 2)

    controller.kill()
    # As if it had died with one gate yet to open.
    annotate(api, existing(api, "j-worker-0"), {labels.ATTEMPT: "1", labels.ATTEMPT_RUN: "0"})
    controller.start()
    assert replaced(api, job, first) == set()
    assert charges(api, job) == [True]


def test_only_the_pods_that_cannot_run_again_are_replaced(api, controller, nodes):
    jobs = {name: create(api, name) for name in ("peer", "lead", "done", "edit")}
    first = {name: running(api, job, 1) for name, job in jobs.items()}

    nodes.exit("done-worker-0", 0)
    nodes.exit("done-worker-1", 1)
    template = {"metadata": {"labels": {"edited": "yes"}}}
    edit_role(api, jobs["edit"], "Worker", {"template": template})
    nodes.exit("edit-master-0", 1)
    api.delete(existing(api, "peer-worker-0"))
    api.delete(existing(api, "lead-master-0"))

    assert {n: (replaced(api, job, first[n]), charges(api, job)) for n, job in jobs.items()} == {
        "peer": ({"peer-worker-0"}, [False]),
        "lead": ({"lead-master-0"}, [False]),
        "done": ({"done-worker-0"}, [True]),
        "edit": ({"edit-worker-0", "edit-worker-1"}, [True]),
    }
    assert existing(api, "edit-worker-0")["metadata"]["labels"]["edited"] == "yes"


def test_kept_workers_wait_at_the_gate_until_a_new_master_runs(api, controller, nodes):
    job = create(api, roles={"Master": ranks(script="pending"), "Worker": ranks(2)})
    nodes.start("j-master-0")
    first = running(api, job, 1)

    api.delete(master := existing(api, "j-master-0"))
    replacement(api, master)
    wait_for_pass(api, controller)
    assert marks(api, "j-worker-0")[labels.ATTEMPT] == "1"

    nodes.start("j-master-0")
    assert replaced(api, job, first) == {"j-master-0"}


def test_a_kept_master_need_not_be_ready_at_the_gate(api, controller, nodes):
    job = create(api)
    first = running(api, job, 1)
    for name in ("j-master-0", "j-worker-0"):
        set_script(api, name, "manual")
    api.delete(existing(api, "j-worker-1"))
    wait_until_told_to_stop(api, "j-master-0")

    nodes.exit("j-master-0", 143)
    # A readiness probe fails for as long as the program has not started.
    unready = [{"type": each, "status": "False"} for each in ("Ready", "ContainersReady")]
    api.patch(existing(api, "j-master-0"), {"status": {"conditions": unready}}, "status")
    nodes.exit("j-worker-0", 143)

    becomes(lambda: {marks(api, name)[labels.ATTEMPT] for name in first}, {"2"})
    nodes.start("j-master-0")
    assert replaced(api, job, first) == {"j-worker-1"}


def held_at_the_barrier(api):
    """The master of this job has been told to stop, and does not."""
    job = create(api, backoffLimit=0)
    first = running(api, job, 1)
    set_script(api, "j-master-0", "manual")
    api.delete(existing(api, "j-worker-1"))
    wait_until_told_to_stop(api, "j-master-0", "j-worker-0")
    return job, first


def let_the_master_go(api):
    eventually(lambda: existing(api, "j-master-0")["metadata"]["deletionTimestamp"])
    set_script(api, "j-master-0", "run")


def test_a_barrier_that_times_out_replaces_all_pods_at_no_further_charge(api, controller):
    job, first = held_at_the_barrier(api)

    controller.kill()
    state = stored(api, job) | {"barrierSince": "2020-01-01T00:00:00Z"}
    annotate(api, job, {labels.STATE: json.dumps(state)})
    controller.start()

    assert "j-master-0" in wait_for_event(api, job, "RestartInPlaceTimeout")["message"]
    let_the_master_go(api)
    assert replaced(api, job, first) == set(first)
    assert charges(api, job) == [False]


def test_a_suspension_at_the_barrier_removes_all_pods(api, controller):
    job, first = held_at_the_barrier(api)

    set_policy(api, job, suspend=True)
    let_the_master_go(api)
    api.wait_for_pods(job, 0)
    set_policy(api, job, suspend=False)

    assert replaced(api, job, first) == set(first)
    assert charges(api, job) == [False]


def test_a_job_that_fails_leaves_no_pod_running(api, controller, nodes):
    never = {"Master": ranks(), "Worker": ranks(2, "Never")}
    jobs = [
        (create(api, "spent", backoffLimit=0, cleanPodPolicy="None"), "BackoffLimitExceeded"),
        (create(api, "fatal", never, cleanPodPolicy="Running"), "ReplicaFailed"),
    ]
    for job, _ in jobs:
        running(api, job, 1)
        nodes.exit(f"{name_of(job)}-worker-1", 3)

    for job, reason in jobs:
        assert "code 3" in api.wait_for(job, "Failed", reason)["message"]
        becomes(lambda job=job: set(phases(api, job).values()), {"Failed"})


def test_each_attempt_begins_the_script_afresh_until_the_retries_run_out(api, controller):
    job = create(api, roles={"Master": ranks(script="exit 4 after 1")}, backoffLimit=1)

    message = api.wait_for(job, "Failed", "BackoffLimitExceeded")["message"]
    assert "after 2 failures" in message
    becomes(lambda: phases(api, job), {"master-0": "Failed"})
    # The container failed once in each attempt, and never while it waited at the gate.
    assert existing(api, "j-master-0")["status"]["containerStatuses"][0]["restartCount"] == 2
    assert creations(controller) == {"j-master-0": 1}


def test_a_restart_needs_no_spare_quota_and_gives_none_away(api, controller, nodes):
    limit_pods(api, {"pods": "3"})
    job = create(api)
    first = running(api, job, 1)
    waiting = api.create(pytorch("waiting", {"Master": role()}))
    api.wait_for(waiting, "Blocked", "QuotaExceeded")

    nodes.exit("j-worker-0", 1)
    api.delete(existing(api, "j-worker-1"))

    assert replaced(api, job, first) == {"j-worker-1"}
    assert "waiting-master-0" not in creations(controller)


def test_an_mpijob_keeps_its_workers_and_gets_a_new_launcher(api, controller, nodes):
    jobs = [create(api, n, {"Launcher": ranks(), "Worker": ranks(2)}, mpi) for n in ("a", "b")]
    first = [running(api, job, 1) for job in jobs]
    launchers = [name_of(running_launcher(api, job)) for job in jobs]

    nodes.exit("a-worker-1", 9)
    nodes.exit(launchers[1], 9)

    for job, pods, launcher in zip(jobs, first, launchers, strict=True):
        assert replaced(api, job, pods) == {launcher}
        assert charges(api, job) == [True]
        nodes.exit(name_of(running_launcher(api, job)), 0)
        api.wait_for(job, "Succeeded")


def test_a_trainjob_keeps_its_pods(api, start_controller, nodes):
    start_controller("--trainjob")
    job = submit(api, runtime(trainer(container={"command": ["train"]})), IN_PLACE)
    first = running(api, job, 1, pods=2)

    nodes.exit("j-node-0-1", 1)

    assert replaced(api, job, first, pods=2) == set()
    assert charges(api, job) == [True]
    for name in first:
        nodes.exit(name, 0)
    api.wait_for(job, "Complete")


def test_a_controller_that_cannot_add_the_agent_says_so(cluster, api):
    with Controller(cluster, f"--namespace={api.namespace}", "--no-read-logs"):
        job = create(api)
        pods = wait_for_attempt(api, job, 1)
        assert "without the agent" in wait_for_event(api, job, "AgentNotAdded")["message"]

    for pod in pods.values():
        assert pod["spec"]["containers"][0]["command"] == ["sh", "-c", "train"]
        assert pod["spec"]["restartPolicy"] == "Never"
    assert api.children(job, CONFIG_MAPS) == {}
