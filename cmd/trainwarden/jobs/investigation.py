"""Fetches all that one job's view shows. What the user may not read is left out."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

from msgspec.structs import replace

from controller.api.cause import Block
from controller.api.job import Job
from controller.api.logs import Slot
from controller.api.objects import Child
from controller.api.pod import Pod
from controller.api.status import Phase
from controller.api.text import shorten
from controller.kube.client import Query
from controller.kube.errors import KubeError
from controller.kube.resources import EVENTS, PODS
from controller.logs.lines import RawLine, lines_of, output_in, split_lines
from controller.logs.reader import LAST_LINE
from controller.reconcile.logs.pool import fetch_log
from controller.views.advice import to_free_gpus, without_controller
from controller.views.job_view import (
    Event,
    JobView,
    Log,
    has_current_stacks,
    job_view,
    run_of,
    waits_for_gpus,
)
from controller.views.others.judgement import judged
from controller.views.pods import main_container
from controller.views.progress import read_running
from controller.views.replicas import undone
from controller.views.scope import Scope
from controller.views.usage import Idle, usage_of
from trainwarden.installs import find_installs, leader_of
from trainwarden.jobs.history import other_runs
from trainwarden.jobs.judging import Judge
from trainwarden.jobs.kept import Kept
from trainwarden.jobs.progress import LiveLogs
from trainwarden.options import scope_of
from trainwarden.session import Session, suppress_forbidden, wait_until, with_pods
from trainwarden.terminal import warn

LOG_LINES = 10
# More are read than shown, since only its first line marks a private key as one.
_MASKED_LINES = 70
# The agent's lines are left out, and may be all that a quiet program's log ends with.
_SEARCHED_LINES = 500
_LOG_BYTES = 1024 * 1024
_LOG_TIMEOUT_SECONDS = 10
_MAX_ASKED, _PARALLEL = 64, 32
# A controller that is at work acts on a change within this time.
_PATIENCE_SECONDS = 5.0


def investigate(
    session: Session, job: Job, pods: list[Pod] | None, scope: Scope | None = None
) -> JobView:
    """`pods` is None if they are unknown, and empty for a job that is made from a record.

    The advice is for the session's user, unless a `scope` is given.
    """
    job, scope = Judge(session).one(job, pods), scope or scope_of(session)
    events = () if job.judged else _events_of(session, job)
    logs = LiveLogs(session.client, _LOG_TIMEOUT_SECONDS)
    with ThreadPoolExecutor(1) as pool:
        live = pool.submit(read_running, job, pods or (), logs.fetch, in_depth=True)
        outputs = _last_outputs(session, job, pods or [])
    story = job_view(job, pods, datetime.now(UTC), events, outputs, live.result(), scope)
    story = replace(story, other_runs=tuple(map(run_of, other_runs(session, job))))
    kept = Kept(session, job)
    if has_current_stacks(job):
        story = replace(story, stacks=kept.stacks())
    if why := _why_neglected(session, job, pods):
        story = replace(story, no_controller=why, next_step=without_controller(scope))
    elif waits_for_gpus(job, pods or ()) and (idle := _idle_neighbours(session, job, story)):
        next_step = f"{to_free_gpus(job, scope)} {story.next_step}"
        story = replace(story, idle_jobs=idle, next_step=next_step)
    return replace(story, log=_log_of(session, job, story, kept))


def _events_of(session: Session, job: Job) -> list[Event]:
    """The earliest first. A user who may not list them gets none, and a warning."""
    selector = f"involvedObject.uid={job.metadata.uid}"
    with suppress_forbidden() as refusals:
        events = session.each(EVENTS, Event, job.namespace, fieldSelector=selector)
        return sorted(events, key=lambda event: event.at)
    warn(refusals[0].message)
    return []


def _idle_neighbours(session: Session, job: Job, story: JobView) -> tuple[Idle, ...]:
    """Nodes are shared by the whole cluster, and a quota only by the namespace."""
    now = datetime.now(UTC)
    for namespace in (None, job.namespace)[story.reason == Block.QUOTA_EXCEEDED :]:
        with suppress_forbidden():
            others = [o for o in session.all_jobs(namespace) if o.metadata.uid != job.metadata.uid]
            pairs = with_pods(others, session.all_pods(namespace))
            return tuple(usage_of([(judged(j, pods, now), pods) for j, pods in pairs], now).idle)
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
        log = fetch_log(session.client, job.namespace, pod.name, query)
        if not isinstance(log, bytes) or len(log) >= _LOG_BYTES:
            return []  # The limit cuts off a log's end.
        return output_in(lines_of(log))[-1:]

    with ThreadPoolExecutor(_PARALLEL) as pool:
        found = zip(running, pool.map(last_line, running), strict=True)
        return {pod.name: lines[-1] for pod, lines in found if lines}


def _log_of(session: Session, job: Job, story: JobView, kept: Kept) -> Log | None:
    """The traceback of the root cause, or else the last lines of the run that failed."""
    if story.log and story.log.of_error:
        return story.log
    if story.root_cause and (cause := job.state.run.root_cause) and (lines := kept.traceback()):
        return Log(cause.pod, job.kind.main_container or "", False, lines, kept=True, of_error=True)
    searched = _SEARCHED_LINES if job.state.run.handling.agent else _MASKED_LINES
    log = _filled(session, job, story.log, searched) if story.log else None
    end = next((end for end in kept.ends if end.slot is Slot.CULPRIT and end.run.exit_code), None)
    is_lost = log.error if log else job.status.holds(Phase.FAILED)
    if end is None or not is_lost:
        return log
    lines = tuple(text for _, text in end.lines[-LOG_LINES:])
    return Log(end.run.pod, end.run.container, previous=False, lines=lines, kept=True)


def _filled(session: Session, job: Job, log: Log, searched_lines: int) -> Log:
    query: Query = {
        "container": log.container,
        "previous": log.previous,
        "timestamps": True,
        "tailLines": searched_lines,
        "limitBytes": _LOG_BYTES,
    }
    path = PODS.path(job.namespace, log.pod, "log")
    try:
        data = session.client.request("GET", path, query=query, timeout=_LOG_TIMEOUT_SECONDS)
    except KubeError as error:
        return replace(log, error=str(error))
    if data and not lines_of(data[:100]):
        # These are the kubelet's own words, as when the log has been removed.
        return replace(log, error=shorten(data.decode(errors="replace")))
    return replace(log, lines=tuple(line.full_text for line in split_lines(data)[-LOG_LINES:]))


def _why_neglected(session: Session, job: Job, pods: Sequence[Pod] | None) -> str:
    """Empty if nothing shows that no controller is at work. `pods` is None if they are unknown."""
    if job.status.finished or job.deletion or job.policy.runs_elsewhere or job.judged:
        return ""
    if why := _without_leader(session, job):
        return why
    sign = undone(job, pods, datetime.now(UTC))
    if sign and wait_until(lambda: _has_changed(session, job), _PATIENCE_SECONDS):
        return ""
    return sign


def _without_leader(session: Session, job: Job) -> str:
    """Most users may not read Deployments or Leases, and learn nothing here."""
    with suppress_forbidden():
        installs = find_installs(session, None)
        serving = [each for each in installs if each.settings.namespace in (None, job.namespace)]
        if serving and not any(
            leader_of(session, each) if each.settings.leader_elect else each.ready_replicas
            for each in serving
        ):
            return f"Deployment {serving[0].namespace}/{serving[0].name} has no replica that leads"
    return ""


def _has_changed(session: Session, job: Job) -> bool:
    selector = f"metadata.name={job.name}"
    found = session.each(job.kind.resource, Child, job.namespace, fieldSelector=selector)
    return [each.metadata.resource_version for each in found] != [job.metadata.resource_version]
