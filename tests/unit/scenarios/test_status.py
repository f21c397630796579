"""What a job tells of itself in its conditions, replica counts and events."""

from tests.support.api import condition
from tests.support.features.records import ONE_OF_TWO_DONE, half_done, record_of
from tests.support.jobs import pytorch, role
from tests.support.lifecycle import (
    LABEL,
    STATE_ANNOTATION,
    becomes,
    conditions,
    counts,
    creations,
    event_counts,
    existing,
    phases,
    status,
)


def test_a_pytorch_roles_status_has_the_selector_of_its_pods(api, controller):
    job = api.create(pytorch())

    api.wait_for(job, "Running")

    assert status(api, job)["replicaStatuses"]["Worker"].get("selector") == (
        f"{LABEL}job-name=j,{LABEL}operator-name=pytorchjob-controller,{LABEL}replica-type=worker"
    )


def test_without_a_master_every_worker_must_succeed(api, controller, nodes):
    job = api.create(pytorch(roles={"Worker": role(2)}))

    nodes.exit("j-worker-0")
    becomes(lambda: counts(api, job), {"Worker": {"active": 1, "succeeded": 1}})
    api.wait_for(job, "Running")

    nodes.exit("j-worker-1")
    api.wait_for(job, "Succeeded")


def test_a_failure_names_the_first_pod_to_fail_and_all_that_is_known_of_it(api, controller, nodes):
    job = api.create(pytorch(roles={"Master": role(1, "Never"), "Worker": role(2, "Never")}))
    node = api.wait_for_pods(job, 3, "Running")["j-worker-1"]["spec"]["nodeName"]
    api.wait_for(job, "Running")

    controller.kill()
    nodes.exit("j-worker-1", 137, "OOMKilled", "CUDA said no. " * 290)
    nodes.exit("j-master-0", 1)
    controller.start()

    message = api.wait_for(job, "Failed", "ReplicaFailed")["message"]
    for fact in ("j-worker-1", "container pytorch", "137", "OOMKilled", node, "CUDA said no."):
        assert fact in message
    assert len(message) <= 1024
    assert conditions(api, job) == [
        "Created=True/PyTorchJobCreated",
        "Running=False/PyTorchJobRunning",
        "Failed=True/ReplicaFailed",
    ]
    assert counts(api, job) == {"Master": {"failed": 1}, "Worker": {"active": 1, "failed": 1}}
    assert "completionTime" in status(api, job)
    becomes(lambda: event_counts(api, job).get("PyTorchJobFailed"), 1)


def test_a_failure_wins_a_tie_and_is_final(api, controller, nodes):
    def never(name):
        return pytorch(name, {"Master": role(1, "Never"), "Worker": role(1, "Never")})

    tie, failed = api.create(never("tie")), api.create(never("failed"))
    api.wait_for_pods(tie, 2, "Running")
    api.wait_for_pods(failed, 2, "Running")
    nodes.exit("failed-worker-0", 1)
    api.wait_for(failed, "Failed")
    verdict = status(api, failed)

    controller.kill()
    nodes.exit("tie-worker-0", 1)
    nodes.exit("tie-master-0", 0)
    nodes.exit("failed-master-0", 0)
    controller.start()

    assert "tie-worker-0" in api.wait_for(tie, "Failed", "ReplicaFailed")["message"]
    assert condition(api.refresh(tie), "Succeeded") is None
    becomes(lambda: counts(api, failed), {"Worker": {"failed": 1}})
    for field in ("conditions", "completionTime"):
        assert status(api, failed)[field] == verdict[field]


def test_a_replica_that_succeeded_is_not_run_again_when_its_pod_goes(api, controller, nodes):
    job = half_done(api, nodes)

    api.delete(existing(api, "j-worker-0"))
    controller.restart()
    assert counts(api, job) == ONE_OF_TWO_DONE
    nodes.exit("j-worker-1")

    api.wait_for(job, "Succeeded")
    assert counts(api, job) == {"Worker": {"succeeded": 2}}
    assert creations(controller) == {"j-worker-0": 1, "j-worker-1": 1}


def test_a_copy_of_a_job_inherits_none_of_its_results(api, controller, nodes):
    manifest = pytorch("copy", {"Worker": role(2, "Never")})
    manifest["metadata"]["annotations"] = {STATE_ANNOTATION: record_of(api, half_done(api, nodes))}

    copy = api.create(manifest)

    becomes(lambda: phases(api, copy), {"worker-0": "Running", "worker-1": "Running"})
