"""Finds how far a job had trained when it failed."""

from collections.abc import Iterator, Sequence

from controller.api.cause import UNEXPLAINED, Position
from controller.api.progress import Progress
from controller.api.times import LONG_AGO, NEVER, after
from controller.lifecycle.snapshot import Snapshot
from controller.logs.errors.root_cause import Evidence
from controller.logs.progress.reading import LogProgress

_LOAD_FAILED = "CheckpointLoadFailed"
# A script may print one step in hundreds. A line this long before the exit says little of its step.
_FRESH_SECONDS = 30


def step_so_far(snapshot: Snapshot) -> int | None:
    """The latest step that is known of the present attempt."""
    number = snapshot.job.state.attempt.number
    stretches = (each for progress in _known(snapshot) for each in progress.stretches)
    return max((each.last_step for each in stretches if each.attempt == number), default=None)


def position_in(snapshot: Snapshot, failed: Sequence[Evidence]) -> Position:
    """`failed` has the runs that failed together. Not every rank's log shows the steps."""
    steps, seen, notices = list[tuple[int, bool]](), list(_known(snapshot)), set[str]()
    for each in failed:
        if each.report is None or (found := each.report.progress) is None:
            continue
        seen.append(found.seen)
        notices |= {notice.reason for notice in each.report.notices}
        if found.step is not None and (found.by_agent or found.is_certain):
            steps.append((found.step, _is_last_step(found, each)))
    step, is_exact = max(steps, default=(step_so_far(snapshot), False))
    return Position(step, is_exact, any(each.checkpoint for each in seen), _LOAD_FAILED in notices)


def _is_last_step(found: LogProgress, run: Evidence) -> bool:
    error = run.error
    if found.by_agent:
        # The agent reports as its process exits, unless that dies too suddenly to log an error.
        return error is not None and error.was_logged and error.error_class not in UNEXPLAINED
    ended_at = (run.report and run.report.logged_at) or (run.exit and run.exit.finished_at)
    return (ended_at or NEVER) <= after(found.step_at or LONG_AGO, _FRESH_SECONDS)


def _known(snapshot: Snapshot) -> Iterator[Progress]:
    yield snapshot.job.state.lifetime.progress
    yield from (each.seen for each in snapshot.facts.followed)
