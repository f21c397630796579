"""`suspend`, `resume`, `restart` and `cancel`: each is one patch, of a job or of its Workload."""

import sys
import time
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import click

from controller.api import labels
from controller.api.cause import Failure
from controller.api.job import Job
from controller.api.pod import Pod
from controller.api.schema import Json
from controller.api.status import Phase
from controller.api.text import count, name_some
from controller.kube.errors import ApiError
from controller.kube.resources import PODS, Resource
from controller.views.pods import pods_of, selector_of
from trainwarden.exits import Exit
from trainwarden.jobs.inventory import chosen_jobs, workload_of, workload_resource
from trainwarden.jobs.live import Live, follow
from trainwarden.session import Session
from trainwarden.terminal import safe


class RefusedError(Exception):
    """The action makes no sense for this job. The message follows the job's name."""


@dataclass(frozen=True)
class Change:
    # What to say of the job afterwards.
    words: str
    # The resource and name of the object, and a merge patch. None if there is nothing to do.
    patch: tuple[Resource, str, Json] | None = None
    # If it is only a request: what to say of a later version of the job, or "" until it is met.
    outcome: Callable[[Job], str] | None = None


def suspend(session: Session, job: Job) -> Change:
    return _set_suspension(session, job, wanted=True)


def resume(session: Session, job: Job) -> Change:
    return _set_suspension(session, job, wanted=False)


def restart(session: Session, job: Job) -> Change:
    _check_under_way(job)
    _check_ours(job)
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


def cancel(session: Session, job: Job) -> Change:
    request = _annotated(job, labels.CANCEL, job.metadata.uid)
    if not job.status.finished:
        _check_ours(job)
        return Change("asked to end", request, _once_cancelled)
    labelled = session.each(PODS, Pod, job.namespace, labelSelector=selector_of(job))
    if running := sum(not pod.ended for pod in pods_of(job, labelled)):
        return Change(f"has {_ending(job)}; asked to stop its {count(running, 'pod')}", request)
    return Change(f"unchanged: it has {_ending(job)}")


def _once_cancelled(job: Job) -> str:
    if (ending := job.status.ending) is None:
        return ""
    return "cancelled" if ending.reason == Failure.CANCELLED else f"has {_ending(job)} meanwhile"


def _ending(job: Job) -> str:
    failed = job.status.condition(Phase.FAILED)
    if failed and failed.status == "True":
        return "been cancelled" if failed.reason == Failure.CANCELLED else "failed"
    return "succeeded"


def _set_suspension(session: Session, job: Job, *, wanted: bool) -> Change:
    """Kueue owns the suspend field of its jobs, and would undo or be bypassed by a change of it."""
    _check_under_way(job)
    resource = workload_resource(session)
    workload = _workload(session, resource, job) if resource else None
    if resource and workload:
        name = workload["metadata"]["name"]
        if workload["spec"].get("active", True) is not wanted:
            is_in = "has left" if wanted else "is already in"
            return Change(f"unchanged: it {is_in} Kueue's queue")
        words = "suspended, and out of Kueue's queue" if wanted else "back in Kueue's queue"
        return Change(words, (resource, name, {"spec": {"active": not wanted}}))
    if resource and job.queue:
        raise RefusedError(f"is in Kueue's queue {job.queue}, but has no Workload yet")
    if job.policy.suspend == wanted:
        return Change(f"unchanged: it is {'already' if wanted else 'not'} suspended")
    *path, field = job.kind.conventions.suspend_field.split(".")
    patch: Json = {field: wanted}
    for key in reversed(path):
        patch = {key: patch}
    return Change("suspended" if wanted else "resumed", _of_job(job, patch))


def _workload(session: Session, resource: Resource, job: Job) -> Json | None:
    """Kueue may be set to admit jobs without a queue label too."""
    try:
        return workload_of(session, resource, job)
    except ApiError as error:
        if error.code != 403 or job.queue:
            raise
        return None


def _check_under_way(job: Job) -> None:
    if job.status.finished:
        raise RefusedError(f"has {_ending(job)}; `trainwarden resubmit {job.name}` runs it again")


def _check_ours(job: Job) -> None:
    if job.policy.runs_elsewhere or job.policy.taken_by:
        raise RefusedError("is run by another controller; suspend or delete it instead")


def _annotated(job: Job, key: str, value: str) -> tuple[Resource, str, Json]:
    return _of_job(job, {"metadata": {"annotations": {key: value}}})


def _of_job(job: Job, patch: Json) -> tuple[Resource, str, Json]:
    """With the UID, the patch cannot hit a new job of the same name."""
    metadata = {**patch.get("metadata", {}), "uid": job.metadata.uid}
    return job.kind.resource, job.name, {**patch, "metadata": metadata}


def carry_out(
    session: Session,
    action: Callable[[Session, Job], Change],
    *,
    names: Sequence[str],
    selector: str | None,
    dry_run: bool,
    timeout: float = 0,
) -> None:
    """One job's refusal does not stop the others. Under -l it is no error, only a line."""
    codes, pending = set[int](), []
    for job in chosen_jobs(session, names, selector):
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
    if pending and (late := _await(session, pending, timeout)):
        codes.add(Exit.TIMED_OUT)
        words = f"no controller has acted on {name_some(late)} in {timeout:g} s"
        click.echo(f"Error: {safe(words)}. The request stays; run `trainwarden doctor`", err=True)
    if codes:
        sys.exit(min(codes))


def _await(
    session: Session, pending: Sequence[tuple[Job, Callable[[Job], str]]], timeout: float
) -> list[str]:
    """Returns the names of the jobs whose request is still open."""
    deadline = time.monotonic() + timeout
    with Live(session, session.namespace) as live:
        followed = follow(live, (job for job, _ in pending))
        waiting = dict(zip(followed, (outcome for _, outcome in pending), strict=True))
        live.sync()
        while waiting and (left := deadline - time.monotonic()) > 0:
            for each, outcome in list(waiting.items()):
                gone = each.gone
                if words := outcome(each.job) or "has been deleted" * gone:
                    _say(each.job, words)
                    del waiting[each]
            live.wait_for_change(left if waiting else 0)
    return [each.job.name for each in waiting]


def _say(job: Job, words: str, *, is_error: bool = False) -> None:
    line = safe(f"{job.kind.name.lower()}/{job.name} {words}")
    click.echo("Error: " * is_error + line, err=is_error)
