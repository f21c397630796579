"""Properties that hold for every kind, whatever is in a job and whatever its pods are doing."""

from copy import deepcopy
from dataclasses import replace
from functools import cache

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from controller.api.cause import Block
from controller.api.objects import WarningEvent
from controller.api.roles import RoleType
from controller.api.state_codec import encode_state, read_state
from controller.api.status import Phase, read_status
from controller.api.text import MAX_MESSAGE
from controller.diagnosis.refusals import Severity
from controller.kube.resources import BATCH_JOBS
from controller.lifecycle.decide import decide
from controller.lifecycle.plan import Create
from controller.lifecycle.status.events import announce, changed_conditions
from tests.support import mutations
from tests.support.jobs import recovering
from tests.support.observations import (
    UID,
    actions,
    at,
    condition,
    kinds,
    launcher_job,
    observe,
    parsed,
    pod,
    refusal,
    stored,
)
from tests.support.worlds import RANT, carried_out, random_pod

# Enough for the longest chain: resume, start, end, take the launcher's retries, stop it.
MAX_PASSES = 8

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=120)
any_kind = st.sampled_from(kinds())
any_scheduler = st.sampled_from(["", "", "volcano", "coscheduling"])
chance = st.randoms(use_true_random=True)
each_kind = pytest.mark.parametrize("kind", kinds(), ids=lambda kind: kind.name)
RECOVERY = [
    ("restart_scope", "job"),
    (
        "failure_policy",
        [{"action": "FailJob", "onExitCodes": {"values": [137]}}, {"action": "Count"}],
    ),
    ("start_timeout", "1m"),
    ("force_delete_after", "0"),
    ("sidecar_grace", "10s"),
]
valid_job = cache(mutations.valid_job)


@each_kind
def test_a_valid_job_gets_a_pod_for_each_replica_and_settles(kind):
    settled = settle(observe(valid_job(kind)))

    assert settled.job.faults == ()
    assert len(settled.pods) + bool(settled.launcher) == settled.job.total_replicas


@each_kind
def test_no_part_of_a_spec_can_be_of_a_shape_that_breaks_a_pass(kind):
    document = deepcopy(valid_job(kind))
    first, *others = document["spec"][kind.replica_specs_field].values()
    for other in others:
        other["template"] = first["template"]
    for spec in mutations.single_mutations(document["spec"]):
        plan = decide(observe({**document, "spec": spec}))
        # The other pods are built the same way.
        for check in plan.steps.checks:
            msgspec.json.encode(check.body())
        assert plan.status.finished or plan.steps.checks, spec


@seeded
@given(any_kind, any_scheduler, chance)
def test_a_damaged_job_gets_a_sound_plan_and_settles(kind, scheduler, rng):
    document = mutations.damaged_spec(valid_job(kind), rng)
    if rng.random() < 0.5:
        document["metadata"] = {"name": "j", "annotations": mutations.damaged_annotations(UID, rng)}
    status = mutations.damaged_status(rng) if rng.random() < 0.5 else None
    job = parsed(document, status=status, gang_scheduler=scheduler)

    settle(random_world(job, rng) if rng.random() < 0.5 else observe(job))


@seeded
@given(any_kind, any_scheduler, chance)
def test_whatever_befalls_a_job_its_state_is_last_and_its_ending_final(kind, scheduler, rng):
    document = deepcopy(valid_job(kind))
    for spec in document["spec"][kind.replica_specs_field].values():
        spec["restartPolicy"] = rng.choice(kind.restart_policies)
    policy = document["spec"]["runPolicy"]
    policy["cleanPodPolicy"] = rng.choice(["None", "Running", "All"])
    document["spec"].pop("cleanPodPolicy", None)  # Its older place, which must not disagree.
    recovering(document, **dict(rng.sample(RECOVERY, rng.randrange(len(RECOVERY)))))
    job = parsed(document)
    job = replace(job, state=job.state.with_run(handling=job.recovery.handling))
    for _ in range(3):
        policy["suspend"] = rng.random() < 0.2
        before = job.status
        job = replace(parsed(document, gang_scheduler=scheduler), status=before, state=job.state)
        job = settle(random_world(job, rng)).job

        holding = [entry.type for entry in job.status.conditions if entry.status == "True"]
        assert job.status.conditions[-1].type == min(holding, key=list(Phase).index)
        if before.finished:
            assert job.status.conditions == before.conditions
        if job.status.finished:
            assert holding in (["Created", "Succeeded"], ["Created", "Failed"])


def settle(seen):
    """Carries out plans in a world where nothing else happens, until one asks for nothing."""
    for _ in range(MAX_PASSES):
        plan = decide(seen)
        assert_sound(seen, plan)
        if (plan.state, plan.status, actions(plan)) == (seen.job.state, seen.job.status, []):
            return seen
        seen = replace(carried_out(plan, seen), job=stored(seen.job, plan), departed=())
    raise AssertionError(f"still not settled: {plan}")


def assert_sound(seen, plan):
    before, status = seen.job.status, plan.status
    changed = changed_conditions(before, status)
    assert status.conditions
    assert read_status(msgspec.Raw(msgspec.json.encode(status))) == status
    assert read_state(encode_state(plan.state), UID) == plan.state
    assert plan.wake_at is None or plan.wake_at > seen.now
    assert all(len(each.message) <= MAX_MESSAGE and each.message.isprintable() for each in changed)
    assert all(notice.reason for notice in announce(seen.job, changed) if notice.type == "Warning")
    if status.finished and not before.finished:
        assert status.holds(Phase.SUCCEEDED) != status.holds(Phase.FAILED)
        assert status.completion_time
        assert actions(plan) == []
    if before.finished or seen.job.faults:
        assert not any(isinstance(action, Create) for action in actions(plan))
    for check in plan.steps.checks:
        msgspec.json.encode(check.body())


def random_world(job, rng):
    """The job with children in any state, also such as no kubelet would report."""
    kind, more = job.kind, {}
    stems = [rule.name.lower() for rule in kind.role_rules if rule.type is not RoleType.LAUNCHER]
    names = [f"j-{stem}-{index}" for stem in stems for index in range(3)]
    pods = [random_pod(name, kind, rng) for name in names if rng.random() < 0.6]
    if BATCH_JOBS in kind.child_resources and rng.random() < 0.7:
        verdicts = [
            condition(type_, reason=rng.choice(["", "DeadlineExceeded"]), message=RANT)
            for type_ in ("Complete", "Failed", "FailureTarget")
            if rng.random() < 0.1
        ]
        found = launcher_job(*verdicts, failed=rng.randrange(3), suspend=rng.random() < 0.2)
        more["launcher"] = found
        more["launcher_pods"] = [
            random_pod(f"j-launcher-{c}", kind, rng) for c in "ab"[: rng.randrange(3)]
        ]
        more["warning"] = WarningEvent(found.uid, "FailedCreate", RANT, at(rng.choice([-99, 0])))
    if rng.random() < 0.2:
        more["refusal"] = refusal(rng.choice(list(Severity)), Block.FORBIDDEN, since=-60)
    if rng.random() < 0.2:
        more["departed"] = [pod(rng.choice(names), uid="lost")]
    return observe(job, *pods, **more)
