"""Whatever is in a TrainJob and its runtime, and whatever its pods do, a pass ends and settles."""

import json
from copy import deepcopy
from dataclasses import replace

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from controller.api import labels
from controller.api.job import JobObject
from controller.api.objects import ReferencedObject
from controller.api.state_codec import encode_state
from controller.api.status import Phase
from controller.kinds.trainjob.kind import TrainJob
from controller.kinds.trainjob.names import RUNTIMES
from controller.kube.resources import PODS
from controller.lifecycle.decide import decide
from controller.lifecycle.facts import Facts
from controller.lifecycle.plan import Create
from controller.settings import JobSettings
from tests.support import mutations
from tests.support.jobs import recovering
from tests.support.observations import NOW, UID, actions, stamp
from tests.support.trainjobs import (
    KUEUE,
    mpi_runtime,
    patch,
    replicated,
    runtime,
    trainer,
    trainjob,
    with_initializer,
)
from tests.support.worlds import carried_out, random_pod

KIND = TrainJob(JobSettings())
MAX_PASSES = 10
ENV = [{"name": "A", "value": "b"}]
MOUNT = {"volumeMounts": [{"name": "data", "mountPath": "/data"}], "env": ENV}
CLAIMS = [
    {"templates": [{"metadata": {"name": "data"}, "spec": {"accessModes": ["ReadWriteMany"]}}]}
]
ON_EXIT = {"action": "FailJob", "onExitCodes": {"operator": "In", "values": [137]}}
LIMITED = {
    "pod": {"restartPolicy": "Never", "tolerations": [{"key": "a"}]},
    "container": {"resources": {"limits": {"cpu": 1}}, "ports": [{"containerPort": 1}]},
    "backoffLimit": 1,
    "activeDeadlineSeconds": 600,
    "podFailurePolicy": {"rules": [ON_EXIT]},
}
RULE = {"name": "a", "action": "RestartJobSet", "onJobFailureMessagePatterns": ["."]}
RUNTIME_SAMPLES = [
    with_initializer(
        container=MOUNT,
        node=LIMITED,
        volumeClaimPolicies=CLAIMS,
        failurePolicy={"maxRestarts": 1, "rules": [RULE]},
        gang={"volcano": {"networkTopology": {}}},
        ttlSecondsAfterFinished=0,
    ),
    mpi_runtime(
        launcher={"backoffLimit": 0}, failurePolicy={"maxRestarts": 2}, gang={"coscheduling": {}}
    ),
    runtime(
        trainer(),
        replicated("side", copies=2),
        startupPolicy={"startupPolicyOrder": "InOrder"},
        coordinator={"replicatedJob": "node"},
    ),
]
JOB = trainjob(
    trainer={
        "numNodes": 2,
        "env": ENV,
        "command": ["a"],
        "resourcesPerNode": {"limits": {"cpu": 2}},
    },
    runtimePatches=[
        patch(
            containers=[{"name": "node", "volumeMounts": MOUNT["volumeMounts"]}],
            volumes=[{"name": "v"}],
        ),
        patch(KUEUE, metadata={"labels": {"a": "b"}}, tolerations=[{"key": "b"}]),
    ],
    activeDeadlineSeconds=3600,
)
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=300)
chance = st.randoms(use_true_random=True)


def parsed(job, template, status=None, state=None):
    """As it comes back from the API server."""
    metadata = {"namespace": "ns", "uid": UID, "creationTimestamp": stamp(-100), **job["metadata"]}
    if state:
        metadata["annotations"] = {
            **metadata.get("annotations", {}),
            labels.STATE: encode_state(state),
        }
    document = {**job, "metadata": metadata, **({"status": status} if status else {})}
    found = template and msgspec.json.decode(json.dumps(template), type=ReferencedObject)
    cached = msgspec.json.decode(json.dumps(document), type=JobObject)
    return KIND.parse(cached, lambda resource, _: found if resource == RUNTIMES else None)


def settle(seen, job, template):
    """Carries out plans in a world where nothing else happens, until one asks for nothing."""
    for _ in range(MAX_PASSES):
        old, plan = seen.job, decide(seen)
        shown = KIND.encode_status(old, plan.status)
        if old.status.finished or old.faults:
            assert not any(isinstance(action, Create) for action in actions(plan))
        for check in (*plan.steps.checks, *plan.steps.previews):
            msgspec.json.encode(check.body())
        list(KIND.warnings(old))
        if (plan.state, plan.status, actions(plan)) == (old.state, old.status, []):
            return seen
        new = parsed(job, template, shown, plan.state)
        assert (new.status.phase, KIND.encode_status(new, new.status)) == (plan.status.phase, shown)
        seen = replace(carried_out(plan, seen), job=new, departed=())
    raise AssertionError(f"still not settled: {plan}")


def fresh(job, template):
    return settle(Facts(parsed(job, template), NOW, {}), job, template)


@pytest.mark.parametrize("template", RUNTIME_SAMPLES)
def test_no_part_of_either_can_be_of_a_shape_that_breaks_a_pass(template):
    assert fresh(JOB, template).pods
    for spec in mutations.single_mutations(template["spec"]):
        settled = fresh(JOB, {**template, "spec": spec})
        assert settled.pods or settled.job.status.finished, spec
    for spec in mutations.single_mutations(JOB["spec"]):
        settled = fresh({**JOB, "spec": spec}, template)
        assert settled.pods or settled.job.status.finished or settled.job.lacks_reference, spec


@seeded
@given(st.sampled_from(RUNTIME_SAMPLES), chance)
def test_a_damaged_job_gets_pods_or_says_why_not(template, rng):
    job = mutations.damaged_spec(JOB, rng) if rng.random() < 0.5 else JOB

    settled = fresh(job, template if job is not JOB else mutations.damaged_spec(template, rng))

    assert settled.pods or settled.job.status.phase in (
        Phase.FAILED,
        Phase.BLOCKED,
        Phase.SUSPENDED,
    )


@seeded
@given(st.sampled_from(RUNTIME_SAMPLES), chance)
def test_whatever_befalls_it_only_true_conditions_show_and_an_ending_is_final(template, rng):
    document = deepcopy(JOB)
    if rng.random() < 0.3:
        recovering(document, restart_scope="job", start_timeout="1m")
    job = fresh(document, template).job
    names = [name for role in job.roles for name in job.pod_names(role)]
    for _ in range(4):
        document["spec"]["suspend"] = rng.random() < 0.2
        present = template if rng.random() < 0.9 else None
        before = KIND.encode_status(job, job.status)
        job = parsed(document, present, before, job.state)
        pods = {name: random_pod(name, KIND, rng) for name in names if rng.random() < 0.6}
        was_finished = job.status.finished

        job = settle(Facts(job, NOW, {PODS: pods}), document, present).job

        types = [each["type"] for each in KIND.encode_status(job, job.status).get("conditions", ())]
        assert set(types) <= {"Suspended", "Blocked"} or types in (["Complete"], ["Failed"])
        if was_finished:
            assert types == [each["type"] for each in before["conditions"]]
