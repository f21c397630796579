"""`restart-in-place`: a restart of the whole job keeps its healthy pods.

Each restart waits some seconds for its cause to settle, so jobs that can share a test do.
"""

import pytest

from controller.api import labels
from controller.kube.resources import CONFIG_MAPS
from tests.support.admission import limit_pods
from tests.support.chaos.verdict import overlapping
from tests.support.chaos.witness import Witness
from tests.support.controller import Controller
from tests.support.features.in_place import (
    IN_PLACE,
    charges,
    create,
    marks,
    ranks,
    replaced,
    running,
    set_script,
    stored,
    wait_until_told_to_stop,
)
from tests.support.jobs import mpi, pytorch, recovering, role
from tests.support.lifecycle import (
    annotate,
    creations,
    existing,
    name_of,
    restarts,
    running_launcher,
    wait_for_attempt,
    wait_for_pass,
)
from tests.support.outcomes import wait_for_event
from tests.support.trainjobs import runtime, submit, trainer
from tests.support.waiting import eventually

pytestmark = pytest.mark.quick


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
