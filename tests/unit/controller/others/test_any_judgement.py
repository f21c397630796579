"""Properties that hold whatever another operator has left, and whatever its pods are doing."""

from dataclasses import replace
from itertools import product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from controller.api.cause import Block, Failure, Hint
from controller.api.state import Wait
from controller.api.status import Phase
from controller.views.advice import advise
from controller.views.job_view import job_view
from controller.views.summary import JobSummary
from controller.views.usage import usage_of
from tests.support import mutations
from tests.support.failures import ECHO, traceback
from tests.support.jobs import pytorch
from tests.support.judging import settled, theirs
from tests.support.observations import NOW, kinds
from tests.support.worlds import random_pod

STATES = ("Created", "Running", "Restarting", "Suspended", "Succeeded", "Failed")
NEEDS_OUR_CONTROLLER = (
    "trainwarden.io/",
    *(f"trainwarden {command}" for command in ("restart", "cancel", "checkpoint", "stacks")),
)
# These come from our controller's own requests, state or agents.
ONLY_OURS = {
    *(Block.INTERNAL_ERROR, Block.STATE_TOO_NEW, Block.CACHE_UNAVAILABLE, Block.NO_PROGRESS),
    *(Block.SUCCESS_UNCONFIRMED, Block.WORLD_SIZE_MISMATCH, Failure.START_TIMEOUT, Failure.HUNG),
}
HINTS = (Hint.ADDED_CONTAINER, Hint.NO_SCHEDULER, Hint.ISTIO_BLOCKS_INIT, Hint.DEACTIVATED, None)


@pytest.mark.parametrize("kind", kinds(), ids=lambda kind: kind.resource.version + kind.name)
@settings(derandomize=True, database=None, deadline=None, max_examples=60)
@given(state=st.sampled_from(STATES), rng=st.randoms(use_true_random=True))
def test_the_operators_ending_stands_and_every_view_can_be_made(kind, state, rng):
    document = mutations.valid_job(kind)
    whole = theirs(document, state)
    job = theirs(mutations.damaged_spec(document, rng), state) if rng.random() < 0.4 else whole
    pods = [
        random_pod(name, whole.kind, rng)
        for role in whole.roles
        for name in whole.pod_names(role)
        if rng.random() < 0.8
    ]
    logs = {pod.name: traceback(rng.choice([ECHO, "KeyError: 1"])) for pod in pods}

    found = settled(job, pods, logs=logs)
    story = job_view(found, pods, NOW)

    has_ended = state in (Phase.SUCCEEDED, Phase.FAILED)
    assert story.state == state or (story.state == Phase.BLOCKED and not has_ended)
    assert story.next_step and story.unknown
    assert not any(words in story.next_step + story.message for words in NEEDS_OUR_CONTROLLER)
    times = [each.time for each in story.timeline]
    assert times == sorted(times)
    assert usage_of([(found, pods)], NOW).gpus >= 0


def test_no_advice_needs_our_controller():
    job = settled(theirs(pytorch(), "Running"), None)
    cases = [*product(["Blocked"], Block), *product(["Failed"], Failure), *product(STATES, [""])]
    for (state, reason), hint in product(cases, HINTS):
        hinted = replace(job, state=job.state.with_run(wait=hint and Wait(hint)))
        advice = advise(hinted, JobSummary("ns", "j", "PyTorchJob", state, reason), NOW, running=1)

        is_usable = not any(words in advice for words in (*NEEDS_OUR_CONTROLLER, "Edit the job"))
        assert is_usable or reason in ONLY_OURS, advice
