"""Keeps a job's stored root cause, and corrects what was said when a better one turns up."""

from dataclasses import dataclass
from dataclasses import replace as evolve
from datetime import datetime

from msgspec.structs import replace

from controller.api.outcome import Outcome
from controller.api.root_cause import RootCause
from controller.api.state import JobState, Restart
from controller.api.status import JobStatus, Phase
from controller.api.text import shorten
from controller.api.timer import Timer
from controller.api.times import after, format_time
from controller.diagnosis.wording import describe_root_cause
from controller.lifecycle.logs.investigation import TOGETHER_SECONDS, Investigation, investigate
from controller.lifecycle.observation import Blame, Observation
from controller.lifecycle.plan import KeptLog
from controller.lifecycle.restarts.recent import QUIET_SECONDS

# A culprit that exits within this long of its victims still replaces their echo as the cause.
_CORRECTION_SECONDS = 120
# The ConfigMap has the first failure's log, and this many of the latest.
_KEPT_RECENT = 4


@dataclass(frozen=True, slots=True)
class Findings:
    # The observation, with any correction applied and with the cause of its failed pods.
    seen: Observation
    investigation: Investigation
    # True if that cause is of a new failure, and so is stored only once that is judged.
    is_new: bool = False
    # True if the job has ended, and how its remaining pods end may still correct the cause.
    is_open: bool = False

    def stored_in(self, state: JobState, judged: list[Outcome]) -> JobState:
        """`judged` are the failures that are new in this pass."""
        cause = next(filter(None, (outcome.root_cause for outcome in judged)), None)
        if not judged or (cause and not self.is_new):
            return state
        return replace(state, root_cause=cause, root_causes=state.root_causes + bool(cause))

    def log_to_keep(self, old: JobState, new: JobState) -> KeptLog | None:
        cause, excerpt = new.root_cause, self.investigation.excerpt
        if cause is None or cause == old.root_cause or not (cause.log_key and excerpt):
            return None
        heading = f"{format_time(cause.at)}, attempt {cause.attempt}: {describe_root_cause(cause)}"
        return KeptLog(cause.log_key, f"{heading}\n\n{excerpt}")


def examine(seen: Observation) -> Findings:
    found = investigate(seen)
    job, cause = seen.job, found.cause
    old = job.state.root_cause
    is_new = cause is not None and not (old and _is_same_failure(old, cause))
    if cause and old and not is_new:
        if _is_better(cause, old):
            key = old.log_key or _key_for(seen, found, job.state.root_causes - 1)
            cause = replace(cause, log_key=key)
            state, status = (
                _corrected(job.state, old, cause),
                _reworded(job.status, job.state, cause),
            )
            seen = evolve(seen, job=evolve(job, state=state, status=status))
        else:
            cause = old
    elif cause:
        cause = replace(cause, log_key=_key_for(seen, found, job.state.root_causes))
    return Findings(
        evolve(seen, blame=Blame(cause, found.failed)) if found.failed else seen, found, is_new
    )


def examine_after_the_end(seen: Observation, ended_at: datetime, timer: Timer) -> Findings:
    """The ending stays, but a culprit that exits late may still correct its message."""
    cause = seen.job.state.root_cause
    is_open = cause is not None and cause.is_tentative and seen.job.status.holds(Phase.FAILED)
    if is_open and not timer.passed(ended_at, _CORRECTION_SECONDS):
        return evolve(examine(seen), is_open=True)
    return Findings(seen, Investigation())


def _is_same_failure(old: RootCause, new: RootCause) -> bool:
    if old.attempt != new.attempt or (old.pod == new.pod and _is_later_run(old, new)):
        return False
    seconds = _CORRECTION_SECONDS if _is_better(new, old) else TOGETHER_SECONDS
    if old.certain and not new.certain:
        # Victims that wait in a collective give up minutes after their peer has crashed.
        seconds = QUIET_SECONDS
    return new.at <= after(old.at, seconds)


def _is_later_run(old: RootCause, new: RootCause) -> bool:
    return new.at >= old.at and new.error != old.error and new.certain and not _is_better(new, old)


def _is_better(new: RootCause, old: RootCause) -> bool:
    has_more = new.error.line == old.error.line and new.alike > old.alike
    explains = old.is_tentative and new.error.error_class == "OutOfMemory"
    return new.certain and (not old.certain or has_more or explains)


def _key_for(seen: Observation, found: Investigation, earlier: int) -> str:
    if not (seen.keeps_logs and found.excerpt):
        return ""
    return f"recent-{(earlier - 1) % _KEPT_RECENT}.log" if earlier > 0 else "first.log"


def _corrected(state: JobState, old: RootCause, new: RootCause) -> JobState:
    def of_outcome(outcome: Outcome | None) -> Outcome | None:
        is_wrong = outcome is not None and outcome.root_cause == old
        return replace(outcome, root_cause=new) if outcome and is_wrong else outcome

    def of_restart(restart: Restart) -> Restart:
        return replace(
            restart,
            cause=_with_cause(restart.cause, state, new),
            outcome=of_outcome(restart.outcome),
        )

    return replace(
        state,
        root_cause=new,
        cause=of_outcome(state.cause),
        recent_restarts=tuple(map(of_restart, state.recent_restarts)),
        first_incident=_with_cause(state.first_incident, state, new),
        first_failure=_with_cause(state.first_failure, state, new),
    )


def _reworded(status: JobStatus, state: JobState, new: RootCause) -> JobStatus:
    conditions = (
        replace(each, message=shorten(_with_cause(each.message, state, new)))
        for each in status.conditions
    )
    return replace(status, conditions=tuple(conditions))


def _with_cause(text: str, state: JobState, new: RootCause) -> str:
    old = state.root_cause
    return text.replace(describe_root_cause(old), describe_root_cause(new)) if old else text
