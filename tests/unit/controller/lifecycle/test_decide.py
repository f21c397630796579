"""The state machine: the conditions, counts and steps of a start, a suspension and a resume."""

import pytest
from msgspec.structs import replace

from controller.kinds.fields import MULTIKUEUE
from controller.kube.resources import BATCH_JOBS, CONFIG_MAPS, PODS, SECRETS, SERVICES
from controller.lifecycle.decide import is_ours_to_run
from tests.support.jobs import mpi, pytorch, recovering, role
from tests.support.observations import (
    actions,
    condition,
    container,
    created,
    deleted,
    ended,
    launcher_job,
    observe,
    parsed,
    patched,
    plan_for,
    pod,
    shown,
    stamp,
    status_of,
    stored,
    waiting,
)

M, W0, W1 = ALL = ["j-master-0", "j-worker-0", "j-worker-1"]
UP = [pod(name) for name in ALL]
SUSPEND = {"suspend": True}


def conditions(plan):
    return [f"{entry.type}={entry.status}/{entry.reason}" for entry in plan.status.conditions]


def active(plan):
    return {name: counts.active for name, counts in plan.status.replica_statuses.items()}


def checked(plan):
    return [check.name for check in plan.steps.checks]


def test_the_first_pass_gives_a_condition_and_a_start_time_and_checks_one_pod_of_each_role():
    plan = plan_for(pytorch())

    assert conditions(plan) == ["Created=True/PyTorchJobCreated"]
    assert plan.status.start_time == stamp(0)
    assert checked(plan) == [M, W0]
    assert created(plan) == created(plan, SERVICES) == ALL


def test_pods_are_checked_only_before_the_first():
    assert checked(plan_for(pytorch(), pod(M))) == []


def test_an_mpijob_gets_what_its_pods_mount_then_its_workers_then_its_launcher():
    plan = plan_for(mpi())

    assert checked(plan) == [W0, "j-launcher"]
    order = [action.resource for action in actions(plan)]
    assert order == [SERVICES, CONFIG_MAPS, SECRETS, PODS, PODS, BATCH_JOBS]


def test_a_launcher_that_waits_for_its_workers_is_checked_with_them_and_made_once_they_are_ready():
    job = mpi(launcherCreationPolicy="WaitForWorkersReady")
    ready = [pod(name, conditions=[condition("Ready")]) for name in (W0, W1)]

    assert "j-launcher" in checked(plan_for(job))
    assert created(plan_for(job, ready[0], pod(W1)), BATCH_JOBS) == []
    assert created(plan_for(job, *ready), BATCH_JOBS) == ["j-launcher"]


def test_a_role_of_no_replicas_gets_no_pod():
    assert created(plan_for(pytorch(roles={"Master": role(), "Worker": role(0)}))) == [M]


def test_a_scale_down_deletes_the_highest_indexes():
    assert deleted(plan_for(pytorch(roles={"Master": role(), "Worker": role(1)}), *UP)) == [W1]


def test_a_bad_edit_neither_adds_nor_removes_a_pod():
    job = parsed(pytorch(roles={"Master": role(), "Worker": role(-1)}), ran=True)

    assert actions(plan_for(job, pod(W0), pod(W1))) == []


def test_a_normal_run_ends_with_the_conditions_that_kubeflows_clients_expect():
    job = stored(pytorch(), plan_for(pytorch()))
    job = stored(job, plan_for(job, *UP))

    plan = plan_for(job, ended(M, 0), ended(W0, 0), ended(W1, 0), now=9)

    assert conditions(plan) == [
        "Created=True/PyTorchJobCreated",
        "Running=False/PyTorchJobRunning",
        "Succeeded=True/PyTorchJobSucceeded",
    ]
    assert (plan.status.start_time, plan.status.completion_time) == (stamp(0), stamp(9))


def test_time_alone_changes_no_status():
    first = plan_for(pytorch(), *UP)

    assert plan_for(stored(pytorch(), first), *UP, now=3600).status == first.status


def test_running_and_restarting_replace_each_other():
    job = pytorch(roles={"Master": role(1, "ExitCode")})
    history = []
    for now, master in enumerate([pod(M), ended(M, 137), pod(M, uid="next")]):
        plan = plan_for(job, master, now=now)
        history.append([entry.type for entry in plan.status.conditions[1:]])
        job = stored(job, plan)

    assert history == [["Running"], ["Restarting"], ["Running"]]


def test_a_terminating_pod_is_active_but_does_not_make_a_job_running():
    plan = plan_for(pytorch(), pod(M, deleted=0), pod(W0, "Pending", created=0))

    assert (shown(plan), active(plan)) == ("Restarting", {"Master": 1, "Worker": 0})


def test_a_job_created_suspended_has_no_start_time_and_no_pods():
    job = pytorch(policy=SUSPEND)
    first = plan_for(job)
    second = plan_for(stored(job, first))

    assert conditions(second)[1:] == ["Suspended=True/PyTorchJobSuspended"]
    assert second.status.start_time is None
    assert actions(first) == actions(second) == checked(second) == []


def test_a_suspended_job_is_active_until_its_pods_have_ended_and_its_clock_stands_still():
    document = pytorch(policy={**SUSPEND, "activeDeadlineSeconds": 1})
    job = parsed(document, status=status_of("Running"))
    pods = (pod(M, deleted=0), pod(W0, "Pending"), ended(W1, 143))

    plan = plan_for(stored(job, plan_for(job, *UP)), *pods)

    assert conditions(plan)[1:] == [
        "Running=False/PyTorchJobSuspended",
        "Suspended=True/PyTorchJobSuspended",
    ]
    assert (active(plan), deleted(plan)) == ({"Master": 1, "Worker": 1}, [W0, W1])


def test_suspending_an_mpijob_suspends_its_launcher_job():
    job = parsed(mpi(policy=SUSPEND), status=status_of("Suspended"))

    plan = plan_for(job, pod(W0), launcher=launcher_job())

    assert patched(plan, BATCH_JOBS)["j-launcher"]["spec"] == SUSPEND
    assert deleted(plan) == [W0]


def test_a_resume_waits_for_the_old_pods_and_then_restarts_the_clock():
    job = parsed(pytorch(), status=status_of("Suspended"))

    assert shown(plan_for(job, ended(M, 0, deleted=-20))) == "Suspended"
    resumed = plan_for(job, now=5)
    assert "Suspended=False/PyTorchJobResumed" in conditions(resumed)
    assert (shown(resumed), resumed.status.start_time) == ("Created", stamp(5))
    assert created(plan_for(stored(job, resumed), now=5)) == ALL


def test_a_job_is_left_alone_if_it_is_being_deleted_or_is_multikueues_from_the_start():
    theirs = pytorch(policy={"managedBy": MULTIKUEUE})
    going = pytorch()
    going["metadata"]["deletionTimestamp"] = stamp(0)

    assert not is_ours_to_run(observe(going, *UP))
    assert not is_ours_to_run(observe(theirs))
    assert is_ours_to_run(observe(theirs, *UP))


@pytest.mark.parametrize(
    ("state", "lacks_shell"),
    [
        (waiting("CreateContainerError", 'runc create failed: exec: "/bin/sh": stat'), True),
        (waiting("CreateContainerError", "executable file `/bin/sh` not found"), True),
        (waiting("CreateContainerError", "context deadline exceeded"), False),
    ],
)
def test_cri_o_shows_a_missing_shell_as_it_creates_the_container(state, lacks_shell):
    job = recovering(pytorch(roles={"Master": role(command="train")}), hang_timeout="5m")
    job = stored(job, plan_for(job, logs={}, may_add_agent=True))
    master = pod(M, "Pending", container(state))
    marks = replace(master.metadata.annotations, agent="1")
    master = replace(master, metadata=replace(master.metadata, annotations=marks))

    state = plan_for(job, master, logs={}, may_add_agent=True).state

    assert (state.restarting, state.run.lacks_agent) == (lacks_shell, lacks_shell)


def test_what_outlives_a_pass_holds_no_template():
    """Each running job has watches, and its parsed templates take some 100 KiB."""
    roles = {"Master": role(command="python long_script.py")}
    job = recovering(pytorch(roles=roles), agent="true", hang_timeout="10m")
    job = stored(job, plan_for(job, logs={}, may_add_agent=True))
    master = pod(M)
    marks = replace(master.metadata.annotations, agent="1")
    master = replace(master, metadata=replace(master.metadata, annotations=marks))

    plan = plan_for(job, master, logs={}, may_add_agent=True)

    assert list(plan.progress_watch.pods) == list(plan.rank_watch.pods) == ["master-0"]
    assert "long_script.py" in repr(job.roles)
    assert "long_script.py" not in repr((plan.progress_watch, plan.rank_watch, plan.demand))
