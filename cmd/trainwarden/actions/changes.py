"""`suspend`, `resume`, `restart`, `cancel` and `checkpoint`: each is one patch, and its answer."""

import sys
import time
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, wraps
from typing import Any

import click

from controller.api import labels
from controller.api.cause import Failure
from controller.api.job import Job
from controller.api.job_record import JOB_RECORDS
from controller.api.saves import SaveResult, timeout_of
from controller.api.schema import Json
from controller.api.status import Phase
from controller.api.text import count, name_some, sentences
from controller.api.times import NEVER, parse_time
from controller.kube.errors import ApiError
from controller.kube.resources import Resource
from controller.views.progress import is_under_way
from controller.views.summary import describe_latest_save
from trainwarden.jobs.history import locate_present
from trainwarden.jobs.judging import judged_now
from trainwarden.jobs.live import Live, follow
from trainwarden.options import (
    Command,
    dry_run_option,
    jobs_choice,
    scope_of,
    timeout_option,
    with_cluster,
)
from trainwarden.session import Session, check_choice, suppress_forbidden
from trainwarden.terminal import Exit, safe


class RefusedError(Exception):
    """The action makes no sense for this job. The message follows the job's name."""


@dataclass(frozen=True)
class Change:
    # What to say of the job afterwards.
    words: str
    # The resource and name of the object, and a merge patch. None if there is nothing to do.
    patch: tuple[Resource, str, Json] | None = None
    # For a request to the controller: what to say of a later version of the job, or "" to wait.
    # It raises `RefusedError` for bad news.
    outcome: Callable[[Job], str] | None = None


_Action = Callable[[Session, Job], Change]
_timeout = timeout_option(default="30s", help="For the controller to act. 0 does not wait.")


def _on_jobs(action: _Action) -> Command:
    """Turns an action on one job into a command for all that the command line chooses."""

    @wraps(action)
    def command(session: Session, **flags: Any) -> None:
        _carry_out(session, action, **flags)

    return jobs_choice(dry_run_option(with_cluster(command)))


@click.command()
@_on_jobs
def suspend(session: Session, job: Job) -> Change:
    """Delete the pods of jobs until `resume`. A job in Kueue also leaves its queue."""
    return _set_suspension(session, job, wanted=True)


@click.command()
@_on_jobs
def resume(session: Session, job: Job) -> Change:
    """Run suspended jobs again. A job in Kueue goes back into its queue."""
    return _set_suspension(session, job, wanted=False)


@click.command()
@_timeout
@_on_jobs
def restart(session: Session, job: Job) -> Change:
    """Replace all pods of running jobs. This does not count towards backoffLimit."""
    _check_under_way(session, job)
    _check_ours(session, job, "suspend it and resume it instead")
    if job.policy.suspend:
        raise RefusedError("is suspended, and has no pods to replace")
    if job.faults:
        raise RefusedError(f"cannot get new pods until this is fixed: {job.faults[0]}")
    token = uuid.uuid4().hex[:8]

    def outcome(later: Job) -> str:
        if later.state.lifetime.restart_request == token:
            return "restarting"
        return f"ended as {later.status.phase} first" if later.status.finished else ""

    request = _annotated(job, labels.RESTART, f"{job.metadata.uid}/{token}")
    return Change("asked to restart", request, outcome)


@click.command()
@_timeout
@_on_jobs
def checkpoint(session: Session, job: Job) -> Change:
    """Save a checkpoint now, and train on. It is for jobs with `trainwarden.io/recovery: auto`."""
    _check_under_way(session, job)
    _check_ours(session, job, "its script has to save by itself")
    if job.policy.suspend:
        raise RefusedError("is suspended")
    request = _annotated(job, labels.CHECKPOINT, f"{job.metadata.uid}/{uuid.uuid4().hex[:8]}")
    return Change("asked to save a checkpoint", request, partial(_once_saved, job))


def _once_saved(before: Job, job: Job) -> str:
    """Someone else's request may take the place of ours, so the answer to any new one counts."""
    save, old = job.state.lifetime.latest_save, before.state.lifetime.latest_save
    earlier = ("", before.checkpoint_request, old and old.request)
    if save is None or save.request in earlier or save.result is None:
        if job.status.finished:
            raise RefusedError(f"ended as {job.status.phase} first")
        return ""
    if save.result is not SaveResult.SAVED:
        raise RefusedError(f"has no new checkpoint. {describe_latest_save(job)}")
    return f"has a new checkpoint. {describe_latest_save(job)}"


@click.command()
@_timeout
@_on_jobs
def cancel(session: Session, job: Job) -> Change:
    """End jobs and free their GPUs, but keep their logs. It also stops what ended jobs left."""
    request = _annotated(job, labels.CANCEL, job.metadata.uid)
    if not job.status.finished:
        _check_ours(session, job, "suspend or delete it instead")
        return Change("asked to end", request, _once_cancelled)
    if running := sum(not pod.ended for pod in session.pods_of(job)):
        _check_ours(session, job, f"delete it to stop its {count(running, 'pod')}")
        return Change(f"has {_ending(job)}; asked to stop its {count(running, 'pod')}", request)
    return Change(f"unchanged: it has {_ending(job)}")


def _once_cancelled(job: Job) -> str:
    if (ending := job.status.ending) is None:
        return ""
    if ending.reason != Failure.CANCELLED:
        return f"has {_ending(job)} meanwhile"
    save = job.state.lifetime.latest_save
    ended_at = parse_time(job.status.completion_time) or NEVER
    is_of_stop = save is not None and save.before_stop and (save.ended_at or NEVER) >= ended_at
    return sentences("cancelled", describe_latest_save(job) if is_of_stop else "")


def _ending(job: Job) -> str:
    if failed := job.status.holding(Phase.FAILED):
        return "been cancelled" if failed.reason == Failure.CANCELLED else "failed"
    return "succeeded"


def _set_suspension(session: Session, job: Job, *, wanted: bool) -> Change:
    """Kueue owns the suspend field of its jobs, so for those we switch the Workload off or on."""
    _check_under_way(session, job)
    resource, workload = session.workloads, None
    may_save = job.saves_before_stop and job.status.holds(Phase.RUNNING)
    saves = ". Its pods stop once it has had the time to save" * may_save
    # Kueue may be set to admit jobs without a queue label too, so any job may have a Workload.
    with suppress_forbidden() as refusals:
        workload = session.workload_of(job)
    if refusals and job.queue:
        raise refusals[0]
    if resource and workload:
        name = workload["metadata"]["name"]
        if workload["spec"].get("active", True) is not wanted:
            is_in = "has left" if wanted else "is already in"
            return Change(f"unchanged: it {is_in} Kueue's queue")
        words = f"suspended, and out of Kueue's queue{saves}" if wanted else "back in Kueue's queue"
        return Change(words, (resource, name, {"spec": {"active": not wanted}}))
    if resource and job.queue:
        raise RefusedError(f"is in Kueue's queue {job.queue}, but has no Workload yet")
    if job.policy.suspend == wanted:
        return Change(f"unchanged: it is {'already' if wanted else 'not'} suspended")
    *path, field = job.kind.conventions.suspend_field.split(".")
    patch: Json = {field: wanted}
    for key in reversed(path):
        patch = {key: patch}
    return Change(f"suspended{saves}" if wanted else "resumed", _of_job(job, patch))


def _check_under_way(session: Session, job: Job) -> None:
    if job.status.finished:
        again = f"trainwarden resubmit {job.name}{scope_of(session).flags(job.namespace)}"
        raise RefusedError(f"has {_ending(job)}; `{again}` runs it again")


def _check_ours(session: Session, job: Job, instead: str) -> None:
    """A request is an annotation, which only our controller reads."""
    if job.policy.runs_elsewhere:
        raise RefusedError(f"is run in another cluster; {instead}")
    if job.judged and not _may_be_taken_over(session, job):
        needs = "and this command needs trainwarden's controller"
        raise RefusedError(f"is run by {job.other_operator}, {needs}; {instead}")


def _may_be_taken_over(session: Session, job: Job) -> bool:
    """Our controller leaves no mark on a job that was suspended or finished when it took over."""
    is_left_alone = job.judged is not None and job.judged.original.policy.taken_by
    return not (is_under_way(job) or is_left_alone) and session.serves(JOB_RECORDS)


def _annotated(job: Job, key: str, value: str) -> tuple[Resource, str, Json]:
    return _of_job(job, {"metadata": {"annotations": {key: value}}})


def _of_job(job: Job, patch: Json) -> tuple[Resource, str, Json]:
    """With the UID, the patch cannot hit a new job of the same name."""
    metadata = {**patch.get("metadata", {}), "uid": job.metadata.uid}
    return job.kind.resource, job.name, {**patch, "metadata": metadata}


def _carry_out(
    session: Session,
    action: _Action,
    *,
    names: Sequence[str],
    selector: str | None,
    dry_run: bool,
    timeout: float = 0,
) -> None:
    """One job's refusal does not stop the others, and is an error only if the job was named."""
    codes, pending = set[int](), []
    check_choice(names, selector)
    named = {job.metadata.uid: job for job, _ in (locate_present(session, e) for e in names)}
    # Logs and events would add nothing that an action needs, so they get no time.
    for job in judged_now(session, list(named.values()) or session.jobs_with(selector), seconds=0):
        try:
            change = action(session, job)
            if change.patch:
                resource, name, body = change.patch
                session.client.merge_patch(resource, job.namespace, name, body, dry_run=dry_run)
        except RefusedError as refusal:
            if names:
                codes.add(Exit.BAD_NEWS)
            _say(job, f"{'' if names else 'unchanged: it '}{refusal}", is_error=bool(names))
            continue
        except ApiError as error:
            codes.add(Exit.NO_ANSWER)
            _say(job, f"is unchanged: {error.message}", is_error=True)
            continue
        if change.outcome and timeout and not dry_run:
            pending.append((job, change.outcome))
        else:
            _say(job, change.words + " (dry run)" * dry_run)
    if pending:
        codes |= _await(session, pending, timeout)
    if codes:
        sys.exit(min(codes))


def _await(
    session: Session, pending: Sequence[tuple[Job, Callable[[Job], str]]], timeout: float
) -> set[int]:
    """Returns the exit codes of what went wrong. A save that is under way adds to the timeout."""
    began, codes, saving = time.monotonic(), set[int](), dict[str, float]()
    with Live(session, session.namespace) as live:
        followed = follow(live, (job for job, _ in pending))
        waiting = dict(zip(followed, (outcome for _, outcome in pending), strict=True))
        live.sync()
        while waiting:
            for each, outcome in list(waiting.items()):
                gone, job = each.gone, each.job
                try:
                    if words := outcome(job) or "has been deleted" * gone:
                        _say(job, words)
                        del waiting[each]
                    elif job.metadata.uid not in saving and (seconds := _time_to_save(job)):
                        saving[job.metadata.uid] = seconds
                        click.echo(safe(f"{_name_of(job)} is saving a checkpoint"), err=True)
                except RefusedError as refusal:
                    _say(job, str(refusal), is_error=True)
                    codes.add(Exit.BAD_NEWS)
                    del waiting[each]
            left = began + timeout + max(saving.values(), default=0) - time.monotonic()
            if left <= 0:
                break
            live.wait_for_change(left if waiting else 0)
    if waiting:
        late = name_some([each.job.name for each in waiting])
        words = f"no controller has acted on {late} in {timeout:g} s"
        click.echo(f"Error: {safe(words)}. The request stays; run `trainwarden doctor`", err=True)
        codes.add(Exit.TIMED_OUT)
    return codes


def _time_to_save(job: Job) -> float:
    """The longest that the controller waits for the save that is under way, or 0."""
    if (save := job.state.lifetime.latest_save) is None or save.result:
        return 0
    return timeout_of(save, job.recovery.save_timeout)


def _name_of(job: Job) -> str:
    return f"{job.kind.name.lower()}/{job.name}"


def _say(job: Job, words: str, *, is_error: bool = False) -> None:
    line = safe(f"{_name_of(job)} {words}")
    click.echo("Error: " * is_error + line, err=is_error)
