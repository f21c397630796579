"""Fetches what `explain` needs. What the user may not read is left out, with a warning."""

import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

from msgspec.structs import replace

from controller.api.cause import Block
from controller.api.job import Job
from controller.api.logs import MARK, Slot
from controller.api.pod import Pod
from controller.api.status import Phase
from controller.api.text import shorten
from controller.kube.client import Query
from controller.kube.errors import ApiError, KubeError
from controller.kube.resources import PODS
from controller.logs.lines import RawLine, lines_of, split_lines
from controller.logs.reader import LAST_LINE
from controller.reconcile.logs.fetch import fetch_log
from controller.views.advice import FREE_IDLE_GPUS, NO_CONTROLLER
from controller.views.job_view import (
    JobView,
    Log,
    has_current_stacks,
    job_view,
    view_of_deleted,
    waits_for_gpus,
)
from controller.views.pods import main_container, pods_of, selector_of
from controller.views.replicas import undone
from controller.views.usage import Idle, idle_among
from trainwarden.installs import find_installs, leader_of
from trainwarden.jobs.events import events_of, events_of_deleted
from trainwarden.jobs.inventory import all_jobs, all_pods, with_pods
from trainwarden.jobs.kept import Kept
from trainwarden.session import NoSuchJobError, Session
from trainwarden.terminal import warn

LOG_LINES = 10
# More are read than shown, since only its first line marks a private key as one.
_MASKED_LINES = 70
# The agent's lines are left out, and may be all that a quiet program's log ends with.
_SEARCHED_LINES = 500
_LOG_BYTES = 1024 * 1024
_LOG_TIMEOUT_SECONDS = 10
_MAX_ASKED, _PARALLEL = 64, 32
# A controller acts within moments.
_PATIENCE_SECONDS, _POLL_SECONDS = 5.0, 0.25


def investigate(session: Session, reference: str) -> JobView:
    try:
        job = session.find(reference)
    except NoSuchJobError:
        if events := events_of_deleted(session, reference):
            return view_of_deleted(session.namespace, events)
        raise
    pods = _pods(session, job)
    events = events_of(session, job.namespace, job.metadata.uid)
    story = job_view(job, pods, datetime.now(UTC), events, _last_outputs(session, job, pods or []))
    kept = Kept(session, job)
    if has_current_stacks(job):
        story = replace(story, stacks=kept.stacks())
    if why := why_neglected(session, job, pods):
        story = replace(story, no_controller=why, next_step=NO_CONTROLLER)
    elif waits_for_gpus(job, pods or ()) and (idle := _idle_neighbours(session, job, story)):
        story = replace(story, idle_jobs=idle, next_step=f"{FREE_IDLE_GPUS} {story.next_step}")
    return replace(story, log=_log_of(session, job, story, kept))


def _pods(session: Session, job: Job) -> list[Pod] | None:
    try:
        return pods_of(job, session.each(PODS, Pod, job.namespace, labelSelector=selector_of(job)))
    except ApiError as error:
        if error.code != 403:
            raise
        warn(error.message)
        return None


def _idle_neighbours(session: Session, job: Job, story: JobView) -> tuple[Idle, ...]:
    """Nodes are shared by the whole cluster, and a quota only by the namespace."""
    now = datetime.now(UTC)
    for namespace in (None, job.namespace)[story.reason == Block.QUOTA_EXCEEDED :]:
        try:
            others = [o for o in all_jobs(session, namespace) if o.metadata.uid != job.metadata.uid]
            found = with_pods(others, all_pods(session, namespace))
        except ApiError as error:
            if error.code != 403:
                raise
        else:
            return tuple(idle_among(found, now))
    return ()


def _last_outputs(session: Session, job: Job, pods: list[Pod]) -> dict[str, RawLine]:
    """Of a big job, only the first and last pods are asked."""
    running = [pod for pod in pods if pod.main_status(job.kind.main_container).state.running]
    if len(running) > _MAX_ASKED:
        running = running[: _MAX_ASKED // 2] + running[-_MAX_ASKED // 2 :]

    def last_line(pod: Pod) -> list[RawLine]:
        query = {**LAST_LINE.query, "container": main_container(job, pod)}
        if pod.metadata.annotations.agent:
            query |= {"tailLines": _SEARCHED_LINES, "limitBytes": _LOG_BYTES}
        log = fetch_log(session.client, session.namespace, pod.name, query)
        if not isinstance(log, bytes) or len(log) >= _LOG_BYTES:
            return []  # The limit cuts off a log's end.
        return [line for line in lines_of(log) if MARK not in line.text][-1:]

    with ThreadPoolExecutor(_PARALLEL) as pool:
        found = zip(running, pool.map(last_line, running), strict=True)
        return {pod.name: lines[-1] for pod, lines in found if lines}


def _log_of(session: Session, job: Job, story: JobView, kept: Kept) -> Log | None:
    """The traceback of the root cause, or else the last lines of the run that failed."""
    if story.root_cause and (cause := job.state.run.root_cause) and (lines := kept.traceback()):
        return Log(cause.pod, job.kind.main_container or "", previous=False, lines=lines, kept=True)
    searched = _SEARCHED_LINES if job.state.run.handling.agent else _MASKED_LINES
    log = _filled(session, story.log, searched) if story.log else None
    end = next((end for end in kept.ends if end.slot is Slot.CULPRIT and end.run.exit_code), None)
    is_lost = log.error if log else job.status.holds(Phase.FAILED)
    if end is None or not is_lost:
        return log
    lines = tuple(text for _, text in end.lines[-LOG_LINES:])
    return Log(end.run.pod, end.run.container, previous=False, lines=lines, kept=True)


def _filled(session: Session, log: Log, searched_lines: int) -> Log:
    query: Query = {
        "container": log.container,
        "previous": log.previous,
        "timestamps": True,
        "tailLines": searched_lines,
        "limitBytes": _LOG_BYTES,
    }
    path = PODS.path(session.namespace, log.pod, "log")
    try:
        data = session.client.request("GET", path, query=query, timeout=_LOG_TIMEOUT_SECONDS)
    except KubeError as error:
        return replace(log, error=str(error))
    if data and not lines_of(data[:100]):
        # These are the kubelet's own words, as when the log has been removed.
        return replace(log, error=shorten(data.decode(errors="replace")))
    return replace(log, lines=tuple(line.full_text for line in split_lines(data)[-LOG_LINES:]))


def why_neglected(session: Session, job: Job, pods: Sequence[Pod] | None) -> str:
    """Empty if nothing shows that no controller is at work. `pods` is None if they are unknown."""
    if job.status.finished or job.policy.runs_elsewhere or job.policy.taken_by:
        return ""
    if why := _without_leader(session, job):
        return why
    sign = undone(job, pods, datetime.now(UTC))
    return sign if sign and not _is_written_to(session, job) else ""


def _without_leader(session: Session, job: Job) -> str:
    """Most users may not read Deployments or Leases, and learn nothing here."""
    try:
        serving = [
            install
            for install in find_installs(session, None)
            if install.settings.namespace in (None, job.namespace)
        ]
        if not serving or any(
            leader_of(session, each) if each.settings.leader_elect else each.ready_replicas
            for each in serving
        ):
            return ""
    except ApiError as error:
        if error.code != 403:
            raise
        return ""
    return f"Deployment {serving[0].namespace}/{serving[0].name} has no replica that leads"


def _is_written_to(session: Session, job: Job) -> bool:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while time.monotonic() < deadline:
        try:
            current = session.find(f"{job.kind.name}/{job.name}")
        except NoSuchJobError:
            return True
        if current.metadata.resource_version != job.metadata.resource_version:
            return True
        time.sleep(_POLL_SECONDS)
    return False
