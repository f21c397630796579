"""How far a job has trained, as users read it.

A healthy job's progress is not stored, so a reader fetches the end of its log with `read_running`
and passes the result to the other views.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace as evolve
from datetime import datetime

import msgspec
from msgspec.structs import replace

from controller.api.job import Job
from controller.api.pod import Pod
from controller.api.progress import Checkpoint, LossCurve, NonFiniteLoss, parse_loss
from controller.api.status import Phase
from controller.kube.client import Query
from controller.lifecycle.logs.reporters import reporters_among
from controller.lifecycle.progress import describe_non_finite, describe_notice
from controller.logs.lines import RawLine, lines_of
from controller.logs.progress.ends import HEAD, first_progress, latest_progress, whole_progress
from controller.logs.progress.merging import merged
from controller.logs.progress.reading import MAX_POINTS, LogProgress, Place
from controller.logs.reader import Depth

# Requests a pod's log. Returns None if it cannot be read.
FetchLog = Callable[[Pod, Query], bytes | None]


class ProgressSummary(msgspec.Struct, frozen=True, rename="camel"):
    step: int | None
    total_steps: int | None
    # If the latest loss is not finite, this is None and `non_finite_loss` has it as text.
    loss: float | None
    non_finite_loss: str | None
    # These two are None unless the job is training.
    steps_per_second: float | None
    remaining_seconds: int | None
    # False if the job may have gone on since, or has stalled.
    current: bool
    as_of: datetime | None


class Start(msgspec.Struct, frozen=True, rename="camel"):
    """One start of the job's processes that took steps."""

    attempt: int
    time: datetime
    # None if no log showed its first steps.
    first_step: int | None
    last_step: int
    # How many of the previous start's steps it began below.
    repeated_steps: int
    resumed_from: Checkpoint | None


class Training(msgspec.Struct, frozen=True, rename="camel"):
    losses: LossCurve
    first_non_finite_loss: NonFiniteLoss | None
    checkpoint: Checkpoint | None
    starts: tuple[Start, ...]
    # How many earlier ones are no longer kept.
    omitted_starts: int


def is_under_way(job: Job) -> bool:
    return not (job.status.finished or job.status.holds(Phase.SUSPENDED))


def has_unstored_progress(job: Job) -> bool:
    """Our controller stores how far a job came when it ends. Other operators never do."""
    return is_under_way(job) or job.judged is not None


def read_running(
    job: Job, pods: Iterable[Pod], fetch: FetchLog, *, in_depth: bool = False
) -> LogProgress | None:
    """What the logs show now, and is not stored. `in_depth` is for the plot and the start.

    It makes one request for most jobs, and at most a few.
    """
    found = None
    for pod in reporters_among(job, pods) if has_unstored_progress(job) else ():
        if new := _read(job, pod, fetch, in_depth=in_depth):
            seen = merged(found.seen, new.seen, MAX_POINTS) if found else new.seen
            found = replace(found if found and found.step and not new.step else new, seen=seen)
        # An MPI launcher has the output of the ranks, and the last worker has an agent's records.
        may_be_exact = job.state.run.handling.agent and job.has_mpi_workers
        if found and found.step is not None and (found.by_agent or not may_be_exact):
            break
    return found


def _read(job: Job, pod: Pod, fetch: FetchLog, *, in_depth: bool) -> LogProgress | None:
    main = pod.main_status(job.kind.main_container)
    if (run := main.state.running or main.state.terminated) is None:
        return None

    def lines(query: Query) -> list[RawLine] | None:
        data = fetch(pod, {**query, "container": main.name})
        return None if data is None else lines_of(data)

    def peek(depth: Depth) -> list[RawLine] | None:
        return lines(depth.query)

    found = (whole_progress if in_depth else latest_progress)(peek, run.started_at)
    if found is None:
        return None
    place = Place.of(pod, run.started_at, job.state.attempt.number)
    found = found.placed(place)
    if in_depth and found.lacks_start:
        head = first_progress(lines(HEAD) or (), run.started_at) or LogProgress()
        found = replace(found, seen=merged(head.placed(place).seen, found.seen, MAX_POINTS))
    return found


def with_live(job: Job, live: LogProgress | None) -> Job:
    """The job as if what its logs show now were stored."""
    if live is None:
        return job
    progress = merged(job.state.lifetime.progress, live.seen, MAX_POINTS)
    return evolve(job, state=job.state.with_lifetime(progress=progress))


def summarize_progress(job: Job, live: LogProgress | None, now: datetime) -> ProgressSummary | None:
    """`job` is the result of `with_live`."""
    progress, live = job.state.lifetime.progress, live or LogProgress()
    step, loss = progress.step if live.step is None else live.step, parse_loss(progress.loss)
    if step is None and loss is None:
        return None
    # A loss without a step has no pace by which it could be overdue.
    is_fresh = live.is_current(now) if step is not None else bool(live.seen.loss)
    is_training = is_fresh and job.status.phase is Phase.RUNNING
    remaining = live.remaining(progress.total_steps, now) if is_training else None
    return ProgressSummary(
        step,
        progress.total_steps,
        loss if loss is not None and math.isfinite(loss) else None,
        str(loss) if progress.has_diverged else None,
        float(f"{live.rate:.4g}") if live.rate and is_training else None,
        None if remaining is None else round(remaining),
        current=is_fresh or not is_under_way(job),
        as_of=progress.as_of,
    )


def training_of(job: Job) -> Training | None:
    progress = job.state.lifetime.progress
    if not (progress.stretches or progress.losses or progress.checkpoint):
        return None
    starts, reached = list[Start](), 0
    for each in progress.stretches:
        is_known = each.is_start_known and not (each.may_count_afresh and starts)
        first, repeated = (each.first_step, reached - each.first_step) if is_known else (None, 0)
        steps = first, each.last_step, max(repeated, 0)
        starts.append(Start(each.attempt, each.began_at, *steps, each.resumed_from))
        reached = each.last_step
    omitted = progress.omitted.count if progress.omitted else 0
    return Training(
        progress.losses, progress.first_non_finite, progress.checkpoint, tuple(starts), omitted
    )


def describe_divergence(job: Job) -> str:
    """Empty unless the job's latest loss is NaN or infinite."""
    progress = job.state.lifetime.progress
    first = progress.first_non_finite or NonFiniteLoss(progress.loss)
    return describe_non_finite(first) if progress.has_diverged else ""


def standing_warnings(job: Job) -> Iterator[str]:
    """They come from the job's state, since events expire."""
    progress = job.state.lifetime.progress
    if progress.first_non_finite and not progress.has_diverged:
        yield f"{describe_non_finite(progress.first_non_finite)}, and has been finite again since"
    yield from map(describe_notice, progress.notices)
