"""`trainwarden wait`."""

import sys
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import chain
from typing import Any

import click
from msgspec.structs import replace

from controller.api.job import DeletionCause, Job
from controller.api.job_record import record_name_of
from controller.api.status import Phase
from controller.api.text import name_some
from controller.views.job_view import is_training
from controller.views.others.operators import may_be_anothers
from controller.views.summary import JobSummary, summarize
from trainwarden.jobs.history import deleted_in, find_run, is_run_name, recorded
from trainwarden.jobs.judging import ONE_JOB_SECONDS, JobAndPods, Judge
from trainwarden.jobs.live import Live, follow
from trainwarden.jobs.rounds import split_rounds
from trainwarden.options import jobs_choice, json_option, timeout_option, with_cluster
from trainwarden.parameters import DURATION, GOAL
from trainwarden.session import Session, check_choice
from trainwarden.terminal import COLOURS, Exit, age, echo_json, natural, safe, styled

_CLOCK_POLL_SECONDS = 1.0
_SECONDS_PER_ENDING = 0.1
_ERRORS = {
    Exit.NO_ANSWER: "deleted before any end was seen: {}",
    Exit.TIMED_OUT: "timed out waiting for {}",
    Exit.BLOCKED: "gave up waiting for {}",
}


# What must change about a job for another line to be printed.
Gist = tuple[str, str, bool]


@dataclass(frozen=True, kw_only=True)
class Goal:
    # "Running" waits only until the job trains.
    until: str = "Ended"
    timeout: float | None = None
    blocked_timeout: float | None = None


@dataclass(frozen=True)
class Result:
    summary: JobSummary
    # Zero if the job has reached the goal.
    code: int
    # The run's name, if the user asked by that.
    asked_as: str = ""

    @property
    def name(self) -> str:
        return self.asked_as or self.summary.name


@click.command()
@jobs_choice
@click.option("--for", "until", type=GOAL, default="Ended", help="Running: until all replicas run.")
@timeout_option(help="Exit with 4 after this long, as in 2h.")
@click.option(
    "--blocked-timeout", type=DURATION, help="Give up on a job that is Blocked this long, with 5."
)
@json_option
@with_cluster
def wait(
    session: Session, names: Sequence[str], selector: str | None, as_json: bool, **goal: Any
) -> None:
    """Wait for jobs to end. Exit with 0 if all succeeded, and with 1 and the causes if not.

    The result of a deleted job comes from its record.
    """
    check_choice(names, selector)
    jobs, results = _with_labels(session, selector or "") if not names else _named(session, names)
    report(results, wait_for(session, jobs, Goal(**goal)), as_json=as_json, as_list=len(names) != 1)


def _named(session: Session, names: Sequence[str]) -> tuple[list[Job], list[Result]]:
    """The jobs that exist, and the results of those that have been deleted."""
    found = ((name, find_run(session, name)) for name in dict.fromkeys(names))
    jobs, results = [], []
    for name, job in {job.metadata.uid: (name, job) for name, job in found}.values():
        if not job.deletion:
            jobs.append(job)
            continue
        # The user may be thinking of a new run that was never created, so say how old this one is.
        run, when = record_name_of(job), age(job.metadata.creation_timestamp, datetime.now(UTC))
        note = f"{job.name} is deleted, so this is the record of {run}, created {when} ago"
        click.echo(safe(note), err=True)
        results.append(_of_deleted(job, run * is_run_name(name)))
    return jobs, results


def _with_labels(session: Session, selector: str) -> tuple[list[Job], list[Result]]:
    """The jobs, and the results of those that a TTL has deleted: a sweep has failed if one did."""
    jobs = session.all_jobs(session.namespace, selector)
    deleted = deleted_in(session, session.namespace, jobs, selector)
    expired = (job for job in deleted if job.deletion and job.deletion.cause is DeletionCause.TTL)
    latest, earlier = split_rounds([*jobs, *expired])
    gone = [job for job in latest if job.deletion]
    if not (jobs or gone):
        raise session.no_job_with(selector)
    for words, group in (
        ("Deleted after their TTL, and counted from their records", gone),
        ("Deleted before this round began, and not counted", earlier),
    ):
        if names := sorted(map(record_name_of, group), key=natural):
            click.echo(safe(f"{words}: {name_some(names, 10)}"), err=True)
    return jobs, list(map(_of_deleted, gone))


def wait_for(session: Session, jobs: Sequence[Job], goal: Goal) -> Iterator[Result]:
    """One for each job, as it comes. States on the way go to stderr, so that no wait is silent."""
    deadline = None if goal.timeout is None else time.monotonic() + goal.timeout
    # The result of another operator's job rests on its pods too.
    settled = [(job, None if may_be_anothers(job) else _result(job, goal)) for job in jobs]
    yield from (result for _, result in settled if result)
    if not (open_jobs := [job for job, result in settled if not result]):
        return
    with Live(session, open_jobs[0].namespace) as live:
        waiting, shown = follow(live, open_jobs), dict[str, Gist]()
        pods = live.watch_pods_of(list(filter(may_be_anothers, open_jobs)), optional=True)
        live.sync()
        judge, blocked_since = Judge(session), dict[str, datetime]()
        while waiting:
            left = _CLOCK_POLL_SECONDS if deadline is None else deadline - time.monotonic()
            are_gone = [each.gone for each in waiting]
            latest = _judged(judge, pods.of([each.job for each in waiting]))
            blocked_since = _blocked_since(latest, blocked_since)
            for each, gone, job in list(zip(waiting, are_gone, latest, strict=True)):
                result = _result(job, goal, blocked_since.get(job.metadata.uid))
                result = result or (_of_deleted(recorded(session, job) or job) if gone else None)
                if result is None:
                    summary = _on_the_way(job, goal)
                    if shown.get(job.metadata.uid) != (gist := gist_of(summary)):
                        shown[job.metadata.uid] = gist
                        click.echo(state_line(summary), err=True)
                    result = Result(summary, Exit.TIMED_OUT) if left <= 0 else None
                if result:
                    waiting.remove(each)
                    yield result
            live.wait_for_change(min(left, _CLOCK_POLL_SECONDS) if waiting else 0)


def _judged(judge: Judge, pairs: Sequence[JobAndPods]) -> list[Job]:
    """A job that has ended is looked at only this once, so its logs get more time."""
    ended = [pair for pair in pairs if pair[0].status.finished]
    judge.read(ended, ONE_JOB_SECONDS + len(ended) * _SECONDS_PER_ENDING, doubts_success=True)
    judge.read(pairs, _CLOCK_POLL_SECONDS)
    return [judge.known(*pair) for pair in pairs]


def _blocked_since(jobs: Iterable[Job], before: Mapping[str, datetime]) -> dict[str, datetime]:
    """Nothing records since when another operator's job is blocked, so our own watch counts."""
    blocked = (job.metadata.uid for job in jobs if job.judged and job.status.holds(Phase.BLOCKED))
    return {uid: before.get(uid) or datetime.now(UTC) for uid in blocked}


def report(*sources: Iterable[Result], as_json: bool = False, as_list: bool = False) -> None:
    """Prints each result, and exits with the code of the worst."""
    results = []
    for result in chain(*sources):
        results.append(result)
        if not as_json and result.code in (0, Exit.BAD_NEWS, Exit.BLOCKED):
            click.echo(state_line(replace(result.summary, name=result.name)))
    summaries = sorted((each.summary for each in results), key=lambda each: natural(each.name))
    if as_json:
        echo_json({"items": summaries} if as_list else summaries[0])
    for kind, words in _ERRORS.items():
        if names := [each.name for each in results if each.code == kind]:
            click.echo(f"Error: {words.format(safe(name_some(names, 10)))}", err=True)
    if len(results) > 1 and not as_json:
        states = Counter(each.state for each in summaries).most_common()
        click.echo(", ".join(f"{number} {safe(state)}" for state, number in states), err=True)
    if code := min((each.code for each in results if each.code), default=0):
        sys.exit(code)


def gist_of(summary: JobSummary) -> Gist:
    """A suspended job has no reason, so its message is what tells one wait from another."""
    has_diverged = summary.progress is not None and summary.progress.non_finite_loss is not None
    detail = summary.message if summary.state == Phase.SUSPENDED else summary.reason
    return summary.state, detail, has_diverged


def state_line(summary: JobSummary) -> str:
    state = styled(summary.state, COLOURS.get(summary.state))
    cause = summary.headline if summary.state == Phase.RESTARTING else summary.cause
    rest = f", {cause}" if cause else ""
    return f"{safe(summary.name)}: {state}{safe(rest)}"


def _result(job: Job, goal: Goal, blocked_since: datetime | None = None) -> Result | None:
    now, status = datetime.now(UTC), job.status
    if status.finished:
        return Result(summarize(job), 0 if status.holds(Phase.SUCCEEDED) else Exit.BAD_NEWS)
    if goal.until == Phase.RUNNING and is_training(job, now):
        return Result(summarize(job), 0)
    if goal.blocked_timeout is not None and status.holds(Phase.BLOCKED):
        summary = summarize(job)
        if (now - (blocked_since or summary.since or now)).total_seconds() >= goal.blocked_timeout:
            return Result(summary, Exit.BLOCKED)
    return None


def _on_the_way(job: Job, goal: Goal) -> JobSummary:
    """The Running condition is set before every replica runs, so say what is still awaited."""
    summary = summarize(job)
    is_partly_up = goal.until == summary.state == Phase.RUNNING and not summary.cause
    return replace(summary, message="but not every replica yet") if is_partly_up else summary


def _of_deleted(job: Job, asked_as: str = "") -> Result:
    """`job` is from its record or, if there is none yet, as it was last seen."""
    summary = summarize(job) if job.deletion else summarize(job).as_deleted()
    codes: dict[str, int] = {Phase.SUCCEEDED: 0, Phase.FAILED: Exit.BAD_NEWS}
    return Result(summary, codes.get(summary.state, Exit.NO_ANSWER), asked_as)
