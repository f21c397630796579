"""Under `recovery: auto`, tells a failure that is worth a retry from one that would only recur.

Ending a job that could have finished costs more than one retry in vain. So a failure is final only
with evidence: the class of a certain root cause, or the same failure at the same step.
"""

from controller.api.cause import UNEXPLAINED, Disruption, Hint, Outcome, Position
from controller.api.error_classes import ERROR_CLASSES
from controller.api.history import RunState
from controller.api.job import Job
from controller.api.recovery import Scope
from controller.api.roles import RestartPolicy, Role
from controller.api.state import JobState
from controller.api.times import LONG_AGO, NEVER, after
from controller.diagnosis.causes import cause_of

# For a job without a backoffLimit: how many failures are retried while it reaches no new step.
MAX_FRUITLESS_RETRIES = 6
# Memory that runs out within this many steps was too little from the start, and did not leak.
_STEPS_TO_BUILD_UP = 100
# A job may print no steps at all, so only failures this close together count as a failed start.
_START_SECONDS = 600
_NOT_RETRIED = (RestartPolicy.NEVER, RestartPolicy.EXIT_CODE)


def may_pass(outcome: Outcome) -> bool:
    """False for an end that the pod's own spec brought about, such as its limit on storage."""
    if outcome.disruption:
        return outcome.disruption is Disruption.NODE_PRESSURE
    return outcome.is_hang or outcome.was_rejected or not outcome.reason


def why_final(job: Job, role: Role, outcome: Outcome) -> Hint | None:
    """None unless no retry would get past this failure."""
    cause, position = outcome.root_cause, outcome.position or Position()
    is_own = not (outcome.interrupted or outcome.reason or outcome.succeeded)
    if not is_own or job.state.restarting or (cause and (cause.stalled or not cause.certain)):
        return None
    # The next attempt passes over a checkpoint that has failed to load.
    if position.failed_to_load or job.policy.has_restart_rules or _is_spare(job, role, position):
        return None
    if (row := ERROR_CLASSES.get(cause_of(outcome))) is None:
        return None
    if row.retry_helps:
        return Hint.REPEATED if row.may_recur and _repeats(job, outcome, position) else None
    step = position.step or 0
    if row.name == "Exception":
        # In mid-run, even a KeyError may come from a race or from one bad read.
        is_hopeless = cause is not None and cause.error.blames_code and not step
        is_hopeless &= not _has_run_for_long(job, outcome)
    else:
        is_hopeless = not (row.builds_up and position.has_checkpoint and step >= _STEPS_TO_BUILD_UP)
    if is_hopeless:
        return Hint.NO_RETRY_HELPS
    return Hint.REPEATED if _repeats(job, outcome, position) else None


def describe(why: Hint, outcome: Outcome) -> str:
    """What the message of the Failed condition adds to the failure itself."""
    if why is Hint.NO_RETRY_HELPS:
        return f"It was not retried, because no retry helps with this error ({cause_of(outcome)})"
    step = outcome.position.step if outcome.position else None
    when = f"after step {step}" if step else "before any step"
    return f"It was not retried again, because it has failed in this way twice in a row {when}"


def is_bounded_by_progress(job: Job) -> bool:
    """True if our own limit applies, because the job sets none and would not retry for ever."""
    roles = [role for role in job.roles.values() if role.replicas]
    has_limit = job.policy.backoff_limit is not None or any(role.limits for role in roles)
    if has_limit or not job.state.run.handling.retries_by_cause:
        return False
    return job.backoff_limit is not None or any(r.restart_policy in _NOT_RETRIED for r in roles)


def with_failure(state: JobState, step: int) -> JobState:
    """Counts a failure. One that comes at a later step than any before it starts the count anew."""
    old = state.lifetime
    earlier = 0 if step > old.furthest_failure else old.fruitless_failures
    furthest = max(step, old.furthest_failure)
    return state.with_lifetime(fruitless_failures=earlier + 1, furthest_failure=furthest)


def _has_run_for_long(job: Job, outcome: Outcome) -> bool:
    """A job whose steps we cannot read may have been training all that time."""
    running = (e.at for e in job.state.lifetime.history.periods[-1:] if e.state is RunState.RUNNING)
    return after(next(running, NEVER), _START_SECONDS) < (outcome.seen_at or LONG_AGO)


def _is_spare(job: Job, role: Role, position: Position) -> bool:
    """True if the others may be training well without this replica."""
    outlives = job.kind.is_elastic(job) or job.kind.outlives_loss_of(job, role)
    is_apart = role.rule.works_alone or job.kind.survives_failure_of(job, role)
    return is_apart or (outlives and bool(position.step))


def _repeats(job: Job, outcome: Outcome, position: Position) -> bool:
    as_one = job.state.run.handling.scope is Scope.JOB
    restarts = (each for each in reversed(job.state.lifetime.recent_restarts) if each.charged)
    found = (e for e in restarts if e.outcome and (as_one or e.outcome.pod == outcome.pod))
    if (last := next(found, None)) is None or last.outcome is None:
        return False
    old, before = last.outcome, last.outcome.position
    # Where pods restart alone, a failure stays in sight after it has been counted.
    is_counted = old.root_cause == outcome.root_cause and (old.root_cause or old == outcome)
    if before is None or before.failed_to_load or (is_counted and not as_one):
        return False
    if _signature(old) != _signature(outcome):
        return False
    if position.step or before.step:
        return position.step == before.step and position.is_exact and before.is_exact
    # An end that no log explains may be its node's doing, and a second one moves the job.
    is_soon = (outcome.seen_at or NEVER) <= after(last.time, _START_SECONDS)
    return is_soon and cause_of(outcome) not in UNEXPLAINED


def _signature(outcome: Outcome) -> tuple[object, ...]:
    """An error's line is left out, since it often has a size, an address or a process's ID."""
    if cause := outcome.root_cause:
        return cause.error.error_class, cause.error.location, cause.certain
    return cause_of(outcome), outcome.exit and outcome.exit.code
