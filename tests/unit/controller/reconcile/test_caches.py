"""What the cache keeps of a finished job, and which changes can wait for a later pass."""

import json
from datetime import UTC, datetime

import msgspec
import pytest

from controller.api.job import JobObject
from controller.api.pod import Pod
from controller.kinds import KINDS
from controller.quota import usage
from controller.reconcile.caches import is_routine_step, is_routine_write, job_to_cache
from controller.settings import JobSettings
from tests.support.api import resource_of
from tests.support.kinds import one_of_each, replica_specs, roles, tf

POLICY = {"cleanPodPolicy": "All", "ttlSecondsAfterFinished": 60}


def with_bulk(document):
    for spec in replica_specs(document).values():
        spec["template"]["metadata"] = {"annotations": {"config": "x" * 10_000}}
        spec["template"]["spec"]["containers"][0] |= {
            "command": ["sh", "-c", "x" * 10_000],
            "env": [{"name": f"V{number}", "value": "x" * 100} for number in range(100)],
            "resources": {"limits": {"cpu": "2", "nvidia.com/gpu": "8"}},
        }
    return document


def received(document, state):
    [kind] = [each(JobSettings()) for each in KINDS if each.resource == resource_of(document)]
    status = {"conditions": [{"type": state, "status": "True"}]}
    return kind, msgspec.json.decode(json.dumps(document | {"status": status}), type=JobObject)


def still_needed(job):
    costs = [usage.of_pod(job.kind.pod(job, role, 0)) for role in job.roles.values()]
    sizes = {name: (r.replicas, r.gpus, r.restart_policy) for name, r in job.roles.items()}
    return job.policy, job.faults, sizes, costs


@pytest.mark.parametrize("ending", ["Succeeded", "Failed"])
@pytest.mark.parametrize("document", one_of_each(runPolicy=POLICY), ids=lambda d: d["kind"])
def test_a_finished_job_is_small_and_keeps_its_policies_roles_and_costs(document, ending):
    kind, whole = received(with_bulk(document), ending)

    cached = job_to_cache(kind, whole)

    assert len(cached.spec) < 1000
    assert kind.parse(cached).policy.ttl_seconds_after_finished == 60
    assert still_needed(kind.parse(cached)) == still_needed(kind.parse(whole))


@pytest.mark.parametrize("state", ["Running", "Suspended", "Restarting"])
def test_a_job_that_may_start_pods_keeps_its_whole_spec(state):
    kind, whole = received(with_bulk(tf()), state)

    assert bytes(job_to_cache(kind, whole).spec) == bytes(whole.spec)


def test_a_role_may_have_the_name_of_a_field_that_is_dropped():
    kind, whole = received(tf(specs=roles(Worker=1, env=2)), "Succeeded")

    assert kind.parse(job_to_cache(kind, whole)).replicas("env") == 2


def test_a_spec_that_cannot_be_decoded_is_kept():
    kind, whole = received(tf(), "Failed")
    odd = msgspec.structs.replace(whole, spec=msgspec.Raw(b'{"replicas": 1e999}'))

    assert job_to_cache(kind, odd).spec == odd.spec


def pod(phase, *holding, **metadata):
    status = {"phase": phase, "conditions": [{"type": each, "status": "True"} for each in holding]}
    found = msgspec.convert({"metadata": {"name": "p", **metadata}, "status": status}, Pod)
    return found.following(None, datetime.now(UTC))


@pytest.mark.parametrize(
    ("old", "new", "can_wait"),
    [
        (pod("Pending"), pod("Pending", "PodScheduled"), True),
        (pod("Pending"), pod("Running", "Ready"), True),
        (pod("Running", "Ready"), pod("Running"), False),
        (pod("Pending"), pod("Failed"), False),
        (pod("Pending"), pod("Pending", "DisruptionTarget"), False),
        (pod("Pending"), pod("Pending", deletionTimestamp="2030-01-01T00:00:00Z"), False),
        (pod("Running", "Ready"), pod("Succeeded"), True),
        (pod("Running", "Ready"), pod("Succeeded", "DisruptionTarget"), False),
    ],
    ids=["scheduled", "ready", "unready", "failed", "preempted", "deleted", "done", "evicted"],
)
def test_only_a_pods_start_or_its_undisturbed_success_can_wait(old, new, can_wait):
    assert is_routine_step(old, new) == can_wait


@pytest.mark.parametrize(
    ("metadata", "state", "can_wait"),
    [
        ({}, "Running", True),
        ({}, "Failed", False),
        ({"annotations": {"trainwarden.io/state": "{}"}}, "Running", True),
        ({"generation": 2}, "Running", False),
        ({"annotations": {"trainwarden.io/cancel": "u"}}, "Running", False),
    ],
    ids=["counts", "ending", "state", "spec", "annotation"],
)
def test_only_a_jobs_new_counts_and_state_can_wait(metadata, state, can_wait):
    kind, old = received(tf(), "Running")
    edited = tf()
    edited["metadata"] |= {"resourceVersion": "2", **metadata}

    assert is_routine_write(kind, old, received(edited, state)[1]) == can_wait
