"""What a stored save means for the job's ending, and for what commands say."""

import pytest
from msgspec.structs import replace

from controller.api import labels
from controller.api.progress import Checkpoint
from controller.api.saves import Save, SaveResult
from controller.api.status import Phase
from controller.views.summary import summarize
from tests.support import observations as o
from tests.support.jobs import pytorch, recovering, role
from tests.support.observations import at
from trainwarden.actions.changes import _once_saved


@pytest.mark.parametrize(
    ("ended_at", "has_succeeded"), [(None, False), (at(-5), False), (at(-25), True)]
)
def test_an_exit_0_on_the_signal_is_no_success_though_the_status_came_late(ended_at, has_succeeded):
    """Only a save that was over before the suspension belongs to an earlier one."""
    document = pytorch(roles={"Master": role()}, policy={"suspend": True})
    document = recovering(document, save_signal="USR1")
    save = Save(1, 1, at(-30), True, result=ended_at and SaveResult.SIGNALLED, ended_at=ended_at)
    job = o.parsed(
        document,
        status={"conditions": [o.condition("Created"), o.condition("Suspended", when=-20)]},
        handling=o.parsed(document).recovery.handling,
        ran=True,
        latest_save=save,
    )

    plan = o.plan_for(job, o.ended("j-master-0", 0))

    assert plan.status.holds(Phase.SUCCEEDED) is has_succeeded


@pytest.mark.parametrize("state", ["Blocked", "Failed"])
def test_a_save_under_way_hides_no_cause(state):
    status = {"conditions": [o.condition(state, reason="Why", message="the cause")]}
    job = o.parsed(pytorch(), status=status, latest_save=Save(1, 1, at(-30), request="a"))

    assert summarize(job, at(0)).message.endswith("the cause")


def test_a_checkpoint_is_answered_by_a_later_request_but_by_no_earlier_one():
    document = pytorch()
    document["metadata"]["annotations"] = {labels.CHECKPOINT: f"{o.UID}/unanswered"}
    save = Save(1, 1, at(-30), request="answered", result=SaveResult.SAVED)
    before = o.parsed(document, latest_save=save)

    def words_after(request):
        later = replace(save, request=request, checkpoint=Checkpoint(7, "/c"))
        return _once_saved(before, o.parsed(document, latest_save=later))

    assert words_after("answered") == words_after("unanswered") == ""
    assert words_after("another") == "has a new checkpoint. Saved step 7 in /c"
