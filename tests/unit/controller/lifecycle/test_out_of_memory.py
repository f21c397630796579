"""Under cgroup v2 an OOM kill ends the whole container with 137, and may come without a reason."""

import pytest
from msgspec.structs import replace

from controller.api.pod import Timeline
from controller.api.state import RestartScope
from controller.views.job_view import job_view
from tests.support.jobs import ROOT, mpi, pytorch, recovering, role
from tests.support.observations import (
    at,
    container,
    exited,
    launcher_job,
    pod,
    running,
    waiting,
)
from tests.support.stories import ECHO, Story, crash

MASTER, WORKER, LAUNCHER = "j-master-0", "j-worker-0", "j-launcher-abcde"
ITS_NODE = {"nodeName": "node-2"}
both_forms = pytest.mark.parametrize(
    ("reason", "error_class"), [("OOMKilled", "OutOfMemory"), ("Error", "Killed")]
)


def recorded(name):
    lines = (ROOT / "tests/unit/controller/logs/corpus" / name).read_text().splitlines()
    return "\n".join(line.partition(" ")[2] for line in lines)


def under_torchrun(restart, **settings):
    roles = {name: role(1, restart, command="torchrun train.py") for name in ("Master", "Worker")}
    pods = pod(MASTER, attempt=1), pod(WORKER, spec=ITS_NODE, attempt=1)
    story = Story(recovering(pytorch(roles=roles), **settings), may_add_agent=True)
    return story.see(*pods).trains(MASTER, -50, -1).trains(WORKER, -50, -1)


def killed(reason, when=-1, code=137, **more):
    main = container(exited(code, when, reason=reason))
    return pod(WORKER, "Failed", main, spec=ITS_NODE, attempt=1, **more)


def assert_blames_the_workers_memory(story, error_class):
    cause = story.state.run.root_cause
    assert (cause.pod, cause.node, cause.certain) == (WORKER, "node-2", True)
    assert (cause.error.error_class, cause.error.rank) == (error_class, None)
    assert "memory" in job_view(story.job, [], at(story.now)).next_step
    assert story.state.lifetime.suspect_nodes == ()


@both_forms
def test_under_torchrun_the_killed_replica_outranks_the_peer_that_lost_it(reason, error_class):
    story = under_torchrun("Never").prints(MASTER, -1, crash(ECHO))

    story.see(pod(MASTER, "Failed", container(exited(1, -1)), attempt=1), killed(reason))

    assert story.until(20).shown == "Failed/ReplicaFailed"
    assert_blames_the_workers_memory(story, error_class)


@both_forms
def test_under_mpi_the_killed_worker_explains_the_launchers_failure(reason, error_class):
    roles = {"Launcher": role(command="mpirun train"), "Worker": role(1, "OnFailure")}
    story = Story(mpi(roles=roles), pod(WORKER, spec=ITS_NODE), launcher=launcher_job())
    story.more["launcher_pods"] = [pod(LAUNCHER, "Running", container(running(), "main"))]
    story.see().prints(LAUNCHER, -1, recorded("first/mpi-killed.launcher.14.log"))

    story.more["launcher_pods"] = [pod(LAUNCHER, "Failed", container(exited(14, -1), "main"))]
    sshd = container(running(-1), last=exited(137, -1, reason=reason), restarts=1)
    story.see(pod(WORKER, "Running", sshd, spec=ITS_NODE | {"restartPolicy": "OnFailure"}))

    assert story.until(20).state.lifetime.counted_failures == 1
    assert_blames_the_workers_memory(story, error_class)


def gated(name, main, **spec):
    made = pod(name, "Running", main, attempt=1, spec={"restartPolicy": "OnFailure", **spec})
    marks = replace(made.metadata.annotations, agent="true", attempt_run="0")
    made = replace(made, metadata=replace(made.metadata, annotations=marks))
    return replace(made, timeline=Timeline(exited=at(-1) if made.attempt_has_failed else None))


@both_forms
@pytest.mark.parametrize("state", [running(-1), waiting("CrashLoopBackOff")], ids=["back", "down"])
def test_a_restart_in_place_is_charged_once_to_the_killed_replica(reason, error_class, state):
    settings = {"agent": "true", "restart_in_place": "true", "restart_scope": "job"}
    story = under_torchrun("OnFailure", avoid_bad_nodes="true", **settings)
    story.prints(MASTER, -1, crash(ECHO))

    def after(exit_):
        return container(state, last=exit_, restarts=int("running" in state))

    worker = gated(WORKER, after(exited(137, -1, reason=reason)), **ITS_NODE)
    story.see(gated(MASTER, after(exited(1, -1))), worker).until(20)

    [restart] = story.state.lifetime.recent_restarts
    assert (restart.scope, restart.charged) == (RestartScope.JOB_IN_PLACE, True)
    assert restart.outcome.pod == WORKER
    assert_blames_the_workers_memory(story, error_class)


@pytest.mark.parametrize("peer_fails", [False, True])
@pytest.mark.parametrize(
    ("code", "reason", "last_words", "avoided"),
    [
        (137, "OOMKilled", "", []),
        (137, "Error", "", []),
        # Under cgroup v1 only the rank is killed, and torchrun reports its signal.
        (1, "Error", recorded("second/memory-limit.master-0.1.log"), []),
        (139, "Error", "", ["node-2"]),
    ],
    ids=["OOMKilled", "137", "cgroup v1", "a segmentation fault"],
)
def test_a_second_sigkill_is_no_evidence_against_the_node(
    code, reason, last_words, avoided, peer_fails
):
    story = under_torchrun("OnFailure", avoid_bad_nodes="true", restart_scope="pod")

    for second in (100, 900):
        story.until(second).now = second
        story.prints(WORKER, second, last_words).prints(MASTER, second, crash(ECHO) * peer_fails)
        peer = pod(MASTER, "Failed", container(exited(1, second)), attempt=1, uid=f"m-{second}")
        story.see(killed(reason, second, code, uid=f"w-{second}"), *[peer] * peer_fails)
        story.until(second + 20)

    assert story.state.lifetime.counted_failures == (4 if peer_fails else 2)
    assert story.state.avoided_nodes == avoided
