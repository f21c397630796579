"""What becomes of a pod that ends, under each restartPolicy."""

from tests.support.api import condition
from tests.support.jobs import IMAGE, pytorch, role
from tests.support.lifecycle import (
    becomes,
    existing,
    phases,
    replacement,
    restarts,
    states,
    uids,
)


def test_a_failure_that_is_not_retried_fails_the_job_and_keeps_the_pod(api, controller, nodes):
    cases = {"never": ("Never", 137), "low": ("ExitCode", 1), "high": ("ExitCode", 127)}
    jobs = {
        name: api.create(pytorch(name, {"Master": role(), "Worker": role(1, restart)}))
        for name, (restart, _) in cases.items()
    }
    for name, (_, code) in cases.items():
        api.wait_for(jobs[name], "Running")

        nodes.exit(f"{name}-worker-0", code)

        message = api.wait_for(jobs[name], "Failed", "ReplicaFailed")["message"]
        assert f"{name}-worker-0" in message
        assert f"code {code}" in message

    for job in jobs.values():
        assert states(api, job) == ["Created", "Running", "Failed"]
        assert phases(api, job) == {"master-0": "Running", "worker-0": "Failed"}


def test_exit_code_goes_by_the_main_container_wherever_it_stands(api, controller, nodes):
    master = role(1, "ExitCode", container={"name": "proxy"})
    master["template"]["spec"]["containers"].append({"name": "pytorch", "image": IMAGE})
    job = api.create(pytorch(roles={"Master": master}))

    nodes.exit("j-master-0", 137, container="proxy")
    nodes.exit("j-master-0", 2, container="pytorch")

    message = api.wait_for(job, "Failed", "ReplicaFailed")["message"]
    assert "container pytorch exited with code 2" in message


def test_crashes_are_left_to_the_kubelet_under_on_failure_and_always(api, controller, nodes):
    job = api.create(pytorch(roles={"Master": role(1, "OnFailure"), "Worker": role(1, "Always")}))
    api.wait_for_pods(job, 2, "Running")
    before = uids(api, job)

    for pod, code in (("j-worker-0", 1), ("j-worker-0", 0), ("j-master-0", 1), ("j-master-0", 0)):
        nodes.exit(pod, code)

    api.wait_for(job, "Succeeded")
    assert uids(api, job) == before


def test_a_restart_in_one_role_hides_no_failure_in_another(api, controller, nodes):
    master = role(1, "ExitCode", script="pending")
    job = api.create(pytorch(roles={"Master": master, "Worker": role(1, "Never")}))
    nodes.exit("j-master-0", 137)
    api.wait_for(job, "Restarting")

    nodes.exit("j-worker-0", 1)

    message = api.wait_for(job, "Failed", "ReplicaFailed")["message"]
    assert "j-worker-0" in message
    assert "j-master-0" in message  # It was the first to fail.
    assert condition(api.refresh(job), "Restarting")["status"] == "False"


def test_a_wait_for_the_master_that_ends_for_any_other_reason_is_free(api, controller, nodes):
    roles = {"Master": role(1, "Never"), "Worker": role(1, "Never", script="init")}
    job = api.create(pytorch(roles=roles, policy={"backoffLimit": 0}))
    worker = existing(api, "j-worker-0")

    nodes.exit("j-worker-0", 137, "OOMKilled", container="init-pytorch")

    replacement(api, worker)
    api.wait_for(job, "Running")


def test_a_restart_by_a_containers_own_rules_is_counted_under_never(api, controller):
    job = api.create(pytorch(roles={"Master": role(1, "Never", script="manual")}))
    [master] = api.wait_for_pods(job, 1).values()
    restarted = {"name": "pytorch", "image": IMAGE, "imageID": "", "ready": True, "restartCount": 2}
    restarted |= {"state": {"running": {}}, "lastState": {"terminated": {"exitCode": 42}}}

    status = {"phase": "Running", "containerStatuses": [restarted]}
    api.patch(master, {"status": status}, subresource="status")

    becomes(lambda: restarts(api, job)[0], 2)
