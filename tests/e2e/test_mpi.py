"""MPI launchers on a real node."""

from tests.support.api import condition
from tests.support.jobs import mpi, role
from tests.support.kueue import queued
from tests.support.lifecycle import (
    becomes,
    end_soon,
    launcher_job,
    launcher_pods,
    name_of,
    phases,
    restarts,
    running_launcher,
    set_policy,
)
from tests.support.real_pods import FOREVER, runs

OPEN_MPI = "example.test/openmpi:5"


def test_root_reaches_workers_that_run_the_default_sshd(api, controller):
    mpirun = ["mpirun", "--allow-run-as-root", "-n", "4", "sh", "-c", "echo `id -u` `hostname`"]
    roles = {
        "Launcher": role(container={"image": OPEN_MPI, "args": mpirun}),
        "Worker": role(2, container={"image": OPEN_MPI}, terminationGracePeriodSeconds=1),
    }
    job = api.create(mpi(roles=roles, slotsPerWorker=2))

    api.wait_for(job, "Succeeded", timeout=240)

    [launcher] = launcher_pods(api, job)
    ranks = [line for line in api.logs(name_of(launcher)).splitlines() if line.startswith("0 ")]
    assert sorted(ranks) == ["0 j-worker-0", "0 j-worker-0", "0 j-worker-1", "0 j-worker-1"]


def test_a_failing_launcher_ends_the_job_with_its_last_words_and_stops_the_workers(api, controller):
    fails = "echo rank 1 aborted > /dev/termination-log; exit 9"
    jobs = [
        api.create(
            mpi(
                restart.lower(),
                {"Launcher": runs(fails, restart), "Worker": runs(FOREVER)},
                policy={"backoffLimit": limit},
            )
        )
        for restart, limit in (("Never", 0), ("OnFailure", 1))
    ]

    for job in jobs:
        message = api.wait_for(job, "Failed", "BackoffLimitExceeded", timeout=120)["message"]
        for fact in (f"{name_of(job)}-launcher-", "code 9", "rank 1 aborted"):
            assert fact in message
    for job in jobs:
        becomes(lambda job=job: set(phases(api, job).values()) - {"Failed"}, set())


def test_a_deadline_keeps_the_launchers_log(api, controller):
    launcher = runs("trap 'exit 0' TERM; echo epoch 1; sleep 3600 & wait", "OnFailure")
    job = api.create(mpi(roles={"Launcher": launcher, "Worker": runs(FOREVER)}))
    name = name_of(running_launcher(api, job))
    becomes(lambda: api.logs(name), "epoch 1\n")

    end_soon(api, job)

    api.wait_for(job, "Failed", "DeadlineExceeded")
    becomes(lambda: condition(launcher_job(api, job), "Failed") is not None, True)
    becomes(lambda: phases(api, job), {"launcher": "Failed", "worker-0": "Failed"})
    assert api.logs(name) == "epoch 1\n"


def test_in_kueue_a_job_shows_its_end_only_once_its_launcher_has_stopped(
    api, cluster, namespace, controller, cli
):
    save = "until [ -e /dev/shm/go ]; do sleep 0.1; done; echo saved; exit 0"
    line = f"trap '{save}' TERM; echo epoch 1; sleep 3600 & wait"
    launcher = runs(line, terminationGracePeriodSeconds=300)
    job = api.create(queued(mpi(roles={"Launcher": launcher, "Worker": runs(FOREVER)})))
    set_policy(api, job, suspend=False)
    name = name_of(running_launcher(api, job))
    becomes(lambda: api.logs(name), "epoch 1\n")

    assert cli("cancel", "j").stdout == "mpijob/j cancelled\n"
    assert "Failed (Cancelled)" in cli("explain", "j").stdout
    assert condition(api.refresh(job), "Failed") is None
    controller.restart()
    cluster.kubectl(
        "exec", f"--namespace={namespace}", name, "--", "touch", "/dev/shm/go", check=False
    )

    api.wait_for(job, "Failed", "Cancelled")
    assert phases(api, job)["launcher"] == "Failed"
    # This is what Kueue does next.
    api.patch(launcher_job(api, job), {"spec": {"suspend": True}})
    becomes(lambda: launcher_job(api, job)["status"].get("failed"), 1)
    assert api.logs(name) == "epoch 1\nsaved\n"


def test_cancel_keeps_the_log_of_a_launcher_that_has_been_restarted(api, controller, cli):
    once = "[ -e /kept/ran ] || { touch /kept/ran; exit 3; }"
    launcher = runs(
        f"{once}; trap 'exit 0' TERM; echo epoch 1; sleep 3600 & wait",
        "OnFailure",
        container={"volumeMounts": [{"name": "kept", "mountPath": "/kept"}]},
        volumes=[{"name": "kept", "emptyDir": {}}],
    )
    job = api.create(mpi(roles={"Launcher": launcher, "Worker": runs(FOREVER)}))
    name = name_of(running_launcher(api, job))
    becomes(lambda: api.logs(name), "epoch 1\n")
    becomes(lambda: restarts(api, job)[0], 1)

    assert cli("cancel", "j").returncode == 0

    becomes(lambda: launcher_job(api, job)["status"].get("failed"), 1)
    assert [pod["status"]["phase"] for pod in launcher_pods(api, job)] == ["Failed"]
    assert api.logs(name) == "epoch 1\n"
    becomes(lambda: launcher_job(api, job)["spec"]["suspend"], True)
