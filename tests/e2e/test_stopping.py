"""Pods that are stopped on a real node, by a deadline or by someone else."""

from controller.api import labels
from tests.support.api import condition
from tests.support.jobs import IMAGE, mpi, pytorch
from tests.support.lifecycle import (
    annotate,
    becomes,
    counts,
    existing,
    hold,
    launcher_job,
    launcher_pods,
    let_go,
    name_of,
    phases,
    replacement,
    running_launcher,
    set_policy,
    states,
    uid_of,
)
from tests.support.real_pods import FOREVER, container_status, last_exit, runs
from tests.support.waiting import eventually

CHECKPOINTS = "trap 'exit 0' TERM; echo started; sleep 3600 & wait"


def started(api, job, *pods):
    api.wait_for_pods(job, len(pods), "Running")
    for pod in pods:
        becomes(lambda pod=pod: api.logs(pod, "pytorch"), "started\n")
    api.wait_for(job, "Running")


def test_a_deadline_stops_the_pods_and_keeps_their_logs(api, controller):
    job = api.create(
        pytorch(roles={"Master": runs(CHECKPOINTS), "Worker": runs(FOREVER, "Always")})
    )
    started(api, job, "j-master-0", "j-worker-0")

    set_policy(api, job, activeDeadlineSeconds=5)

    api.wait_for(job, "Failed", "DeadlineExceeded")
    becomes(lambda: phases(api, job), {"master-0": "Failed", "worker-0": "Failed"})
    becomes(lambda: counts(api, job), {})
    for name, pod in api.children(job).items():
        assert last_exit(pod, "pytorch")
        assert api.logs(name, "pytorch") == "started\n"


def cancel(api, job):
    annotate(api, job, {labels.CANCEL: uid_of(job)})


def test_a_job_that_ended_long_ago_is_cancelled_with_its_logs_kept(api, controller):
    slow = runs(FOREVER, terminationGracePeriodSeconds=3)
    job = api.create(pytorch(roles={"Master": runs(FOREVER), "Worker": slow}))
    started(api, job, "j-master-0", "j-worker-0")
    ending = [{"type": "Succeeded", "status": "True"}]
    long_ago = {"conditions": ending, "completionTime": "2020-01-01T00:00:00Z"}
    api.patch(job, {"status": long_ago}, "status")

    cancel(api, job)

    becomes(lambda: phases(api, job), {"master-0": "Failed", "worker-0": "Failed"})
    assert api.logs("j-worker-0", "pytorch") == "started\n"
    assert controller.requests("delete", "pods") == []


def test_a_launcher_that_was_replaced_or_restarted_keeps_its_log(api, controller):
    def create(name, launcher):
        return api.create(mpi(name, {"Launcher": launcher}))

    def overrun(api, job):
        set_policy(api, job, activeDeadlineSeconds=1)

    crashes_once = runs(
        f"[ -e /kept/ran ] || {{ touch /kept/ran; exit 1; }}; {FOREVER}",
        "OnFailure",
        container={"volumeMounts": [{"name": "kept", "mountPath": "/kept"}]},
        volumes=[{"name": "kept", "emptyDir": {}}],
    )
    replaced = [
        (create(f"{policy}-{end.__name__}".lower(), runs(FOREVER, policy)), end)
        for policy in ("Never", "OnFailure")
        for end in (cancel, overrun)
    ]
    restarted = create("restarted", crashes_once)
    for job, _ in replaced:
        api.delete(running_launcher(api, job))
    eventually(lambda: container_status(running_launcher(api, restarted), "main")["restartCount"])

    ends, last = [*replaced, (restarted, cancel)], {}
    for job, end in ends:
        name = last[name_of(job)] = name_of(running_launcher(api, job))
        becomes(lambda name=name: api.logs(name, "main"), "started\n")
        end(api, job)

    for job, _ in ends:
        over = "Suspended" if job is restarted else "Failed"
        eventually(lambda job=job, over=over: condition(launcher_job(api, job), over))
        [pod] = launcher_pods(api, job)
        assert (name_of(pod), pod["status"]["phase"]) == (last[name_of(job)], "Failed")
        assert api.logs(name_of(pod), "main") == "started\n"


def test_a_rank_that_exits_0_on_sigterm_has_not_succeeded(api, controller):
    master = runs(CHECKPOINTS, terminationGracePeriodSeconds=30)
    job = api.create(pytorch(roles={"Master": master}, policy={"backoffLimit": 0}))
    started(api, job, "j-master-0")
    first = existing(api, "j-master-0")

    api.delete(first)
    replacement(api, first)
    started(api, job, "j-master-0")

    set_policy(api, job, suspend=True)
    api.wait_for_pods(job, 0)
    set_policy(api, job, suspend=False)
    started(api, job, "j-master-0")

    assert "Succeeded" not in states(api, job)


def test_nor_has_one_whose_sidecar_uses_up_the_grace_period(api, controller):
    stubborn = {"name": "proxy", "image": IMAGE, "command": ["sleep", "3600"]}
    master = runs(
        CHECKPOINTS,
        initContainers=[{**stubborn, "restartPolicy": "Always"}],
        terminationGracePeriodSeconds=2,
    )
    job = api.create(pytorch(roles={"Master": master}))
    started(api, job, "j-master-0")
    first = existing(api, "j-master-0")
    hold(api, first)  # As Kueue and log shippers do.

    api.delete(first)

    becomes(lambda: api.refresh(first)["metadata"]["deletionGracePeriodSeconds"], 0)
    assert api.refresh(first)["status"]["phase"] == "Succeeded"
    set_policy(api, job, suspend=True)
    api.wait_for(job, "Suspended")
    let_go(api, first)
