"""Under a ResourceQuota a job starts whole or not at all, and the oldest that fits goes first."""

import json
from collections import Counter

import pytest

from controller.api import labels
from controller.api.state_codec import read_state
from controller.kube.resources import PODS, SERVICES
from tests.support.admission import limit_pods, pod, webhook
from tests.support.api import state
from tests.support.jobs import mpi, pytorch, recovering, role
from tests.support.lifecycle import (
    becomes,
    existing,
    name_of,
    restarts,
    set_policy,
    states,
    wait_for_attempt,
)
from tests.support.outcomes import job_of, refused, wait_until_running
from tests.support.waiting import eventually


def of_size(name, pods, restart=None, **spec):
    return pytorch(name, {"Master": role(1, restart), "Worker": role(pods - 1, restart)}, **spec)


def says(api, job, *words):
    def check():
        message = api.wait_for(job, "Blocked", "QuotaExceeded")["message"]
        assert all(each in message for each in words), message
        return True

    eventually(check)


@pytest.mark.quick
def test_two_jobs_never_split_a_quota(api, controller, nodes):
    limit_pods(api, {"pods": "8"})
    first, second = api.create(of_size("a", 8)), api.create(of_size("b", 8))

    wait_until_running(api, first, 8)
    says(api, second, "needs 8 pods", "0 of 8 free", "PyTorchJob a (8)")
    assert api.children(second) == api.children(second, SERVICES) == {}

    api.delete(first)
    wait_until_running(api, second, 8)
    assert refused(controller, "create", "pods") == []


def test_the_oldest_that_fits_goes_first_after_a_restart_too(api, controller):
    quota = limit_pods(api, {"pods": "4"})
    blocker = api.create(pod("blocker"))
    holder = api.create(of_size("holder", 3))
    wait_until_running(api, holder)
    large, older, younger = (api.create(of_size(f"j{i}", n)) for i, n in enumerate((4, 3, 3)))
    says(api, younger, "PyTorchJob holder (3)", "other objects in the namespace (1)")
    controller.stop()

    api.delete(holder)
    becomes(lambda: set(api.list(PODS)), {"blocker"})
    controller.start()

    wait_until_running(api, older)
    assert api.children(large) == api.children(younger) == {}

    api.delete(blocker)
    says(api, large, "1 of 4 free")
    api.patch(quota, {"spec": {"hard": {"pods": "7"}}})
    wait_until_running(api, large, 4)
    assert api.children(younger) == {}


def test_a_restarting_job_keeps_its_room_from_an_older_one(api, controller, nodes):
    limit_pods(api, {"pods": "4"})
    older = api.create(of_size("older", 2, policy={"suspend": True}))
    job = api.create(recovering(of_size("restarts", 4), restart_scope="job"))
    wait_for_attempt(api, job, 1, pods=4)
    set_policy(api, older, suspend=False)
    says(api, older, "PyTorchJob restarts (4)")

    for attempt in (2, 3):
        nodes.exit("restarts-worker-1", 1)
        wait_for_attempt(api, job, attempt, pods=4)

    assert "Running" not in states(api, older)
    assert refused(controller, "create", "pods") == []


def test_twenty_jobs_under_a_quota_for_two_all_finish_through_restarts(api, controller, nodes):
    limit_pods(api, {"pods": "6"})
    policy = {"cleanPodPolicy": "All"}
    builders = (of_size(f"j{number}", 3, policy=policy) for number in range(20))
    jobs = [api.create(recovering(each, restart_scope="job")) for each in builders]

    for pair in zip(jobs[::2], jobs[1::2], strict=True):
        for job in pair:
            wait_for_attempt(api, job, 1)
        for job in pair:
            api.delete(existing(api, f"{name_of(job)}-worker-0"))
        for job in pair:
            wait_for_attempt(api, job, 2)
        for job in pair:
            nodes.exit(f"{name_of(job)}-master-0")
            api.wait_for(job, "Succeeded")

    assert refused(controller, "create", "pods") == []


def test_a_job_that_can_never_fit_says_so_and_keeps_nobody_out(api, controller):
    gpus = {"resources": {"limits": {"nvidia.com/gpu": 4}}}
    quota = limit_pods(api, {"requests.nvidia.com/gpu": "4"})
    large = api.create(mpi("large", {"Launcher": role(), "Worker": role(2, container=gpus)}))
    says(api, large, "can never fit", "needs 8 requests.nvidia.com/gpu", "allows 4")

    wait_until_running(api, api.create(pytorch("small", {"Master": role(container=gpus)})), 1)
    assert api.children(large) == {}

    api.patch(quota, {"spec": {"hard": {"requests.nvidia.com/gpu": "12"}}})
    wait_until_running(api, large)


def test_an_elastic_job_starts_with_its_minimum_and_grows(api, controller):
    quota = limit_pods(api, {"pods": "1"})
    policy = {"minReplicas": 2, "maxReplicas": 4}
    job = api.create(pytorch(roles={"Worker": role(4)}, elasticPolicy=policy))
    says(api, job, "needs 2 pods")
    assert api.children(job) == {}

    api.patch(quota, {"spec": {"hard": {"pods": "3"}}})
    api.wait_for_pods(job, 3, "Running")
    says(api, job, "1 short of its replicas", "this job (3)")

    api.delete(quota)
    wait_until_running(api, job, 4)
    assert refused(controller, "create", "pods") == []


def test_a_waiting_job_with_a_bad_pod_fails_without_waiting(api, controller):
    limit_pods(api, {"pods": "1"})
    bad = role(container={"volumeMounts": [{"name": "absent", "mountPath": "/data"}]})

    job = api.create(pytorch(roles={"Master": role(), "Worker": bad}))

    assert "volumeMounts" in api.wait_for(job, "Failed", "PodRejected")["message"]


def test_a_job_that_loses_its_room_half_way_gives_its_pods_back(api, controller):
    limit_pods(api, {"pods": "3"})

    def take_a_place(request):
        if job_of(request) and not request["dryRun"] and not api.get(PODS, "intruder"):
            api.create(pod("intruder"))

    with webhook(api, take_a_place):
        job = api.create(of_size("j", 3))
        eventually(lambda: restarts(api, job)[0])
    api.wait_for_pods(job, 0)
    says(api, job, "needs 3 pods", "other objects in the namespace (1)")

    api.delete(existing(api, "intruder"))
    wait_until_running(api, job)
    assert [cause["charged"] for cause in restarts(api, job)[1]] == [False]


def test_waiting_jobs_cost_one_status_each_and_then_next_to_nothing(api, controller):
    limit_pods(api, {"pods": "3"})
    wait_until_running(api, holder := api.create(of_size("holder", 3)))
    before = len(controller.requests())

    jobs = [api.create(of_size(f"j{number}", 3)) for number in range(100)]
    eventually(lambda: all(state(api.refresh(job)) == "Blocked" for job in jobs))

    requests = controller.requests()[before:]
    tally = Counter(each["objectRef"]["resource"] for each in requests if "objectRef" in each)
    assert tally["pytorchjobs"] == len(jobs)
    assert tally["pods"] < len(jobs) / 2
    assert tally["resourcequotas"] == 0

    # The wait was never written down, but the job that starts has it in its history.
    api.delete(holder)
    wait_until_running(api, jobs[0])
    metadata = api.refresh(jobs[0])["metadata"]
    stored = read_state(metadata["annotations"][labels.STATE], metadata["uid"])
    first = stored.lifetime.history.periods[0]
    assert (first.state.value, first.reason) == ("Queued", "QuotaExceeded")


def test_validate_warns_of_a_quota_that_is_too_small_for_the_whole_job(api, cli, tmp_path):
    limit_pods(api, {"pods": "4"})
    for pods, warnings in ((4, 0), (5, 1)):
        (tmp_path / "job.json").write_text(json.dumps(of_size("j", pods)))
        result = cli("validate", "--server", "--strict", tmp_path / "job.json")
        assert (
            result.returncode == warnings == result.stdout.count("can never fit: it needs 5 pods")
        )
