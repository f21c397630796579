"""A pod that is deleted or evicted has no result, and is replaced at no charge."""

from tests.support.jobs import pytorch, role
from tests.support.lifecycle import (
    becomes,
    counts,
    existing,
    hold,
    let_go,
    name_of,
    replacement,
)
from tests.support.outcomes import wait_until_running

NO_RETRIES = {"backoffLimit": 0}
RESTART_POLICIES = ("Never", "ExitCode", "OnFailure", "Always")


def lone_master(api, restart, **options):
    """A job that any result of its one pod would end, and that pod."""
    name = restart.lower()
    job = api.create(pytorch(name, {"Master": role(1, restart, **options)}, policy=NO_RETRIES))
    return job, existing(api, f"{name}-master-0")


def test_a_deleted_pod_is_replaced_free_under_every_policy(api, controller):
    cases = [lone_master(api, restart) for restart in RESTART_POLICIES]
    for job, master in cases:
        api.wait_for(job, "Running")
        api.delete(master)

    for job, master in cases:
        replacement(api, master)
        api.wait_for(job, "Running")


def test_exit_0_after_deletion_is_no_success_even_to_a_new_controller(api, controller, nodes):
    job, master = lone_master(api, "Never", script="manual")
    nodes.start(name_of(master))
    api.wait_for(job, "Running")

    controller.kill()
    api.delete(master)
    nodes.exit(name_of(master), 0)
    controller.start()

    becomes(lambda: counts(api, job), {})
    api.delete(master, grace_seconds=0)
    replacement(api, master)


def test_a_pod_that_ended_before_it_was_deleted_keeps_its_result(api, controller, nodes):
    job, master = lone_master(api, "Never")
    api.wait_for(job, "Running")
    hold(api, master)

    controller.kill()
    nodes.exit(name_of(master), 0)
    [container] = api.refresh(master)["status"]["containerStatuses"]
    container["state"]["terminated"]["finishedAt"] = "2020-01-01T00:00:00Z"
    api.patch(master, {"status": {"containerStatuses": [container]}}, "status")
    api.delete(master)
    controller.start()

    api.wait_for(job, "Succeeded")
    let_go(api, master)


def test_a_kubelets_eviction_fails_never_and_is_otherwise_free(api, controller, nodes):
    cases = [lone_master(api, restart) for restart in RESTART_POLICIES]
    for job, master in cases:
        api.wait_for(job, "Running")
        nodes.evict(name_of(master), "The node was low on resource: ephemeral-storage.")

    (never, _), *others = cases
    assert "ephemeral-storage" in api.wait_for(never, "Failed", "ReplicaFailed")["message"]
    for job, master in others:
        replacement(api, master)
        api.wait_for(job, "Running")


def test_a_failure_that_follows_a_deletion_names_the_deleted_pod(api, controller, nodes):
    job = api.create(pytorch(roles={"Master": role(1, "Never"), "Worker": role(2, "Never")}))
    wait_until_running(api, job)
    worker = existing(api, "j-worker-1")
    api.delete(worker)
    replacement(api, worker)

    nodes.exit("j-master-0", 1, message="Connection closed by peer")

    message = api.wait_for(job, "Failed", "ReplicaFailed")["message"]
    for fact in ("j-master-0", "Connection closed by peer", "j-worker-1", "was deleted"):
        assert fact in message
