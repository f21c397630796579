"""`restart-scope: job`: finds the failure that caused the others, and that alone is judged."""

from dataclasses import dataclass
from datetime import datetime
from functools import reduce

from controller.api.job import Job
from controller.api.outcome import Outcome
from controller.api.recovery import Scope
from controller.api.timer import Timer
from controller.api.times import LONG_AGO, after
from controller.lifecycle.failure_policy import never_found_master, verdict_on
from controller.lifecycle.replicas import PodEnd

# Ranks die within moments of each other, and their kubelets report in any order. We wait this
# long after the first report, until the cause is in sight as well as its effects.
SETTLE_SECONDS = 3
# A kubelet looks for exits once a second, so reports this close say nothing about order.
_REPORT_JITTER_SECONDS = 1


@dataclass(frozen=True, slots=True)
class FirstFailure:
    # The failures that concern only their own pod.
    unaffected: list[PodEnd]
    # The first failure: either due to be judged now, or pending until `settle_at`.
    due: PodEnd | None = None
    pending: Outcome | None = None
    settle_at: datetime | None = None


def first_failure(job: Job, failures: list[PodEnd], timer: Timer) -> FirstFailure:
    state = job.state
    if state.handling.scope is not Scope.JOB:
        return FirstFailure(failures)
    # A pod that never found its master never joined the others.
    unaffected = [end for end in failures if never_found_master(job, end.outcome)]
    ends = [end for end in failures if not never_found_master(job, end.outcome)]
    if state.cause and (role := job.roles.get(state.cause.role)):
        # The stored outcome is final, whatever has become of its pod since.
        others = (end for end in ends if end.outcome.replica != state.cause.replica)
        ends = [PodEnd(state.cause, verdict_on(job, role, state.cause)), *others]
    if not ends:
        return FirstFailure(unaffected)

    first = in_order(ends)[0]
    # Another leader's clock may have been ahead of ours.
    latest = after(timer.now, SETTLE_SECONDS)
    seen_at = min(end.outcome.seen_at or timer.now for end in ends)
    settle_at = min(state.settle_at or after(seen_at, SETTLE_SECONDS), latest)
    # A suspension would delete the pods before their failure was judged.
    if first.outcome.interrupted or job.policy.suspend or timer.passed(settle_at):
        return FirstFailure(unaffected, due=first)
    return FirstFailure(unaffected, pending=first.outcome, settle_at=settle_at)


def in_order(ends: list[PodEnd]) -> list[PodEnd]:
    """Sorts by when we saw them, and then moves the likeliest cause to the front."""
    ends = sorted(ends, key=lambda end: end.outcome.seen_at or LONG_AGO)
    if not ends:
        return ends
    first = reduce(lambda a, b: b if _precedes(b.outcome, a.outcome) else a, ends)
    return [first, *(end for end in ends if end is not first)]


def _precedes(a: Outcome, b: Outcome) -> bool:
    a_seen, b_seen = a.seen_at or LONG_AGO, b.seen_at or LONG_AGO
    if a.interrupted or b.interrupted:
        return (a_seen, not a.interrupted) < (b_seen, not b.interrupted)
    if _is_culprit(a) != _is_culprit(b):
        return _is_culprit(a)
    a_end, b_end = (each.exit.finished_at if each.exit else None for each in (a, b))
    if a.node == b.node and a_end and b_end:
        if a_end != b_end:
            return a_end < b_end
    elif abs((a_seen - b_seen).total_seconds()) > _REPORT_JITTER_SECONDS:
        return a_seen < b_seen
    return (_is_echo(a), a_seen) < (_is_echo(b), b_seen)


def _is_culprit(outcome: Outcome) -> bool:
    cause = outcome.root_cause
    return cause is not None and cause.certain and cause.pod == outcome.pod


def _is_echo(outcome: Outcome) -> bool:
    """Exit code 1 is how a rank ends that has lost a peer."""
    return outcome.exit is not None and outcome.exit.code == 1 and not outcome.reason
