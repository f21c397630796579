"""Remembers the rank that the agents named in a stall, which explains its peers' later timeouts.

Unless a hang timeout acts first, a stall ends when NCCL's watchdog aborts the ranks that wait.
Their logs then say only that a collective timed out, and the stalled rank's log says nothing.
"""

from collections.abc import Sequence
from datetime import datetime

from msgspec.structs import replace

from controller.api.cause import ProgramError, RootCause
from controller.api.error_classes import RENDEZVOUS_FAILED
from controller.api.logs import RankFindings, StallKind
from controller.api.state import JobState, StalledRank
from controller.api.text import shorten
from controller.lifecycle.snapshot import Snapshot
from controller.logs.errors.root_cause import Evidence

_IDLE = (StallKind.BEHIND, StallKind.OUTLIER, StallKind.FROZEN)
# In any other sort of stall, no rank is known to be the one that others wait for.
_AWAITED = (*_IDLE, StallKind.BUSY, StallKind.UNHEARD)
_TIMEOUT = "CollectiveTimeout"
# Once one rank has given up, the others lose it, and their launchers cannot reach it either.
_EFFECTS = (_TIMEOUT, "PeerLost", RENDEZVOUS_FAILED)
# As for any line of a `ProgramError`.
_MAX_LINE = 200


def stored_in(snapshot: Snapshot, state: JobState, ranks: RankFindings) -> JobState:
    """Stores the suspect of the present stall, or else when the last one's stall was over."""
    old, stall = state.attempt.stalled_rank, ranks.stall
    if state.restarting or not ranks.is_settled:
        return state
    name = f"{snapshot.job.name}-{stall.replica}" if stall else ""
    live = (pod for pod in snapshot.all_pods if pod.replica == name and not pod.has_ended)
    if stall and stall.kind in _AWAITED and (pod := next(live, None)):
        where = stall.replica, pod.name, pod.spec.node_name
        message = shorten(stall.message, _MAX_LINE)
        new = StalledRank(*where, message, stall.kind in _IDLE, snapshot.now, rank=stall.rank)
        is_known = old is not None and replace(new, named_at=old.named_at) == old
        return state if is_known else state.with_attempt(stalled_rank=new)
    if old and old.over_at is None:
        # The agents also stop showing a stall when the timeout ends the ranks that waited, which
        # can be before any pod has failed. So the suspect is kept, and times tell the two apart.
        return state.with_attempt(stalled_rank=replace(old, over_at=snapshot.now))
    return state


def as_cause(state: JobState, evidence: Sequence[Evidence], first: RootCause) -> RootCause | None:
    """The stalled rank in place of `first`, if all the errors follow from waiting for it."""
    stalled = state.attempt.stalled_rank
    errors = [(each, each.error.error_class) for each in evidence if each.error]
    if stalled is None or any(name not in _EFFECTS for _, name in errors):
        return None
    timeouts = [each for each, name in errors if name == _TIMEOUT]
    if not any(_ended_the_stall(each, stalled) for each in timeouts):
        return None
    # The class stays that of the logs, so that a rule with `onErrors` matches as without a stall.
    error = ProgramError(first.error.error_class, stalled.message, rank=stalled.rank)
    where = stalled.replica, stalled.pod, stalled.node
    return RootCause(*where, error, first.at, first.attempt, certain=stalled.is_idle, stalled=True)


def _ended_the_stall(timeout: Evidence, stalled: StalledRank) -> bool:
    """False if the timeout is of a later run, or came after the job had made progress again."""
    pod, report = timeout.pod, timeout.report
    run = timeout.exit or pod.main_status(None).state.running

    def is_after(node_time: datetime | None, moment: datetime | None) -> bool:
        return bool(node_time and moment and pod.cluster_time(node_time) > moment)

    # Only the log shows the steps that a job took while no controller was running.
    last_step = report.steps.last if report and report.steps else None
    return not (
        is_after(run.started_at if run else None, stalled.named_at)
        or is_after(last_step, stalled.named_at)
        or is_after(report.logged_at if report else None, stalled.over_at)
    )
