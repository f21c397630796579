"""backoffLimit counts restarts and replacements together, and never forgets one."""

from tests.support.jobs import IMAGE, pytorch, role
from tests.support.lifecycle import (
    STATE_ANNOTATION,
    becomes,
    creations,
    existing,
    replacement,
    seconds_between,
    set_policy,
    status,
)
from tests.support.waiting import eventually


def crash(api, nodes, job, pod_name, **which):
    """A restart in place, which the job survives and has recorded when this returns."""

    def record():
        return api.refresh(job)["metadata"].get("annotations", {}).get(STATE_ANNOTATION, "")

    before = record()
    nodes.exit(pod_name, 1, **which)
    eventually(lambda: record() != before and "restarts" in record())
    assert "completionTime" not in status(api, job)


def test_a_pod_that_is_charged_but_not_yet_replaced_is_not_charged_again(api, controller, nodes):
    job = api.create(pytorch(roles={"Master": role(1, "ExitCode")}, policy={"backoffLimit": 1}))
    master = existing(api, "j-master-0")
    nodes.exit("j-master-0", 137)
    becomes(lambda: STATE_ANNOTATION in api.refresh(job)["metadata"].get("annotations", {}), True)

    controller.restart()

    replacement(api, master)
    api.wait_for(job, "Running")


def test_replacements_back_off(api, controller):
    master = role(1, "ExitCode", script="exit 137 after 0")
    job = api.create(pytorch(roles={"Master": master}, policy={"backoffLimit": 2}))

    api.wait_for(job, "Failed", "BackoffLimitExceeded")

    made = controller.requests("create", "pods", dry_run=False)
    first, second, third = (request["requestReceivedTimestamp"] for request in made)
    assert seconds_between(first, second) >= 1
    assert seconds_between(second, third) >= 2


def test_zero_allows_no_retry_of_either_sort(api, controller, nodes):
    for name, restart in (("replaced", "ExitCode"), ("in-place", "OnFailure")):
        job = api.create(pytorch(name, {"Master": role(1, restart)}, policy={"backoffLimit": 0}))
        api.wait_for(job, "Running")

        nodes.exit(f"{name}-master-0", 137)

        assert "code 137" in api.wait_for(job, "Failed", "BackoffLimitExceeded")["message"]
        assert creations(controller)[f"{name}-master-0"] == 1


def test_the_kubelets_restarts_add_up_over_pods_and_outlive_them(api, controller, nodes):
    job = api.create(pytorch(policy={"backoffLimit": 3}))
    pods = api.wait_for_pods(job, 3, "Running")
    api.wait_for(job, "Running")
    crash(api, nodes, job, "j-master-0")
    crash(api, nodes, job, "j-worker-0")

    controller.kill()
    api.delete(pods["j-worker-0"], grace_seconds=0)
    controller.start()
    replacement(api, pods["j-worker-0"])
    nodes.exit("j-worker-1", 1)

    api.wait_for(job, "Failed", "BackoffLimitExceeded")


def test_restarts_and_replacements_share_the_limit_across_a_suspension(api, controller, nodes):
    roles = {"Master": role(1, "OnFailure"), "Worker": role(1, "ExitCode")}
    job = api.create(pytorch(roles=roles, policy={"backoffLimit": 2}))
    worker = api.wait_for_pods(job, 2, "Running")["j-worker-0"]
    api.wait_for(job, "Running")
    crash(api, nodes, job, "j-master-0")
    nodes.exit("j-worker-0", 137)
    replacement(api, worker)

    set_policy(api, job, suspend=True)
    api.wait_for_pods(job, 0)
    set_policy(api, job, suspend=False)
    api.wait_for(job, "Running")
    nodes.exit("j-worker-0", 137)

    api.wait_for(job, "Failed", "BackoffLimitExceeded")


def test_the_users_init_containers_count_and_ours_does_not(api, controller, nodes):
    fetch = [{"name": "fetch", "image": IMAGE}]
    roles = {
        "Master": role(script="init", initContainers=fetch),
        "Worker": role(script="init"),
    }
    job = api.create(pytorch(roles=roles, policy={"backoffLimit": 2}))
    for _ in range(3):
        nodes.exit("j-worker-0", 1, container="init-pytorch")
    crash(api, nodes, job, "j-master-0", container="fetch")

    nodes.exit("j-master-0", 1, container="fetch")

    assert "container fetch" in api.wait_for(job, "Failed", "BackoffLimitExceeded")["message"]
