"""Tells the user when a hang timeout, a progress pattern or the agent cannot do its work."""

from collections.abc import Mapping

from controller.api import labels
from controller.api.logs import BlindSpot, BlindSpots
from controller.lifecycle.plan import Plan

MESSAGES: Mapping[str, str] = {
    BlindSpot.AGENT: "The agent was added, but no process has reported to it, so no rank can be "
    "named. It needs Python 3.8 or later, and can be lost to a command that sets PYTHONPATH "
    "without keeping its old value, or that runs python with -I, -E or -S",
    BlindSpot.PATTERN: f"{labels.PROGRESS_PATTERN} is not armed, because it has matched no line so "
    "far. Compare it with what `trainwarden logs` shows",
    BlindSpot.TIMEOUT: f"{labels.HANG_TIMEOUT} is not armed. No agent reports from some pod, so a "
    "silence may only be a progress bar that the container runtime holds back. Run the job with "
    'the agent, or have it print whole lines such as "step 10" in place of a bar',
}


def follow(plan: Plan, found: BlindSpots) -> None:
    """Stores those that the job has, and warns of each as it appears."""
    stored = plan.state.run.blind_spots
    present = tuple(each for each in BlindSpot if found.get(each, each in stored))
    if present != stored:
        plan.state = plan.state.with_run(blind_spots=present)
    for each in present:
        if each not in stored:
            plan.warn(each, MESSAGES[each])
