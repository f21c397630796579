"""Stores how far a job has trained, and warns of a loss that has turned NaN and of notices.

A healthy job's state is not written. Progress is stored when a run ends, and when there is
something new to warn of. Commands read the rest from the logs themselves.
"""

from collections.abc import Iterator
from dataclasses import replace as evolve
from functools import reduce

from msgspec.structs import replace

from controller.api.job import Job
from controller.api.logs import StepWatch
from controller.api.pod import Pod
from controller.api.progress import NonFiniteLoss, Notice, Progress
from controller.api.state import VERSION, JobState
from controller.api.times import after
from controller.lifecycle.facts import Facts
from controller.lifecycle.logs.reporters import present_reporters, reporter_names
from controller.lifecycle.plan import Plan
from controller.lifecycle.roles import replica_name
from controller.lifecycle.status import trainer_status
from controller.logs.progress.follower import Followed
from controller.logs.progress.merging import distinct, merged, with_stretch
from controller.logs.progress.reading import Place

NON_FINITE_LOSS = "NonFiniteLoss"
# By the reason, which is also that of the event. The detail goes in the braces.
NOTICES = {
    "FolderNotPersistent": "Checkpoints are written to {}, which goes with the pod, so a new pod "
    "cannot resume from them. Mount a volume there that every replica can read",
    "CheckpointPassedOver": "The job did not resume from {}, which is half-written or has failed "
    "to load before",
    "CheckpointLoadFailed": "The checkpoint {} failed to load",
    "SaveFailed": "A periodic save failed, and training went on: {}",
    "NotCovered": "The agent cannot save or resume this script: {}",
}


def follow(facts: Facts, plan: Plan) -> None:
    if plan.waits_for_logs or facts.logs is None or facts.job.state.version > VERSION:
        return
    plan.step_watch = watch = _watch_of(facts, plan)
    old = progress = plan.state.lifetime.progress
    current = next((e for e in reversed(facts.followed) if watch and e.run == watch.run), None)
    for each in facts.followed:
        if each is not current or has_warning(old, each):
            progress = merged(progress, each.seen)
    for seen in _readings(facts):
        progress = merged(progress, seen)
    if (save := plan.state.lifetime.latest_save) and save != facts.job.state.lifetime.latest_save:
        progress = merged(progress, current.seen) if current and save.checkpoint else progress
    progress = _with_save(progress, plan.state)
    if progress != old:
        plan.state = plan.state.with_lifetime(progress=progress)
        plan.step_watch = watch and evolve(watch, stored=progress)
    if progress.first_non_finite and not old.first_non_finite:
        plan.warn(NON_FINITE_LOSS, describe_non_finite(progress.first_non_finite))
    for notice in progress.notices[len(old.notices) :]:
        plan.warn(notice.reason, describe_notice(notice))
    trainer_status.follow(facts, plan, current)


def as_read_so_far(facts: Facts) -> Progress:
    """The stored progress, with all that the logs have shown since."""
    readings = (*(each.seen for each in facts.followed), *_readings(facts, of_running=True))
    return reduce(merged, readings, facts.job.state.lifetime.progress)


def has_warning(stored: Progress, followed: Followed) -> bool:
    """True if the running job's logs show something to warn of that its state does not have."""
    seen = followed.seen
    has_notice = len(distinct((*stored.notices, *seen.notices))) > len(stored.notices)
    return has_notice or bool(seen.first_non_finite and not stored.first_non_finite)


def describe_non_finite(loss: NonFiniteLoss) -> str:
    where = "" if loss.step is None else f" by step {loss.step}"
    return f"The loss turned {'NaN' if loss.value == 'nan' else 'infinite'}{where}"


def describe_notice(notice: Notice) -> str:
    return NOTICES.get(notice.reason, "{}").format(notice.detail)


def _watch_of(facts: Facts, plan: Plan) -> StepWatch | None:
    job, output, ranks = facts.job, plan.progress_watch, plan.rank_watch
    is_published = plan.is_training and trainer_status.is_wanted(facts)
    if not (output or ranks or is_published):
        return None
    main = job.kind.main_container
    running = (pod for pod in present_reporters(facts) if pod.main_status(main).state.running)
    reporters = {_short_name(job, pod): pod for pod in running}
    if not (pods := (ranks.pods if ranks else {}) | reporters):
        return None
    runs = ((pod.uid, pod.main_status(main).restart_count) for pod in reporters.values())
    run = hash((*runs, output and output.run, ranks and ranks.run, is_published))
    attempt, stored = plan.state.attempt.number, plan.state.lifetime.progress
    return StepWatch(pods, main, run, tuple(reporters), attempt, is_published, stored)


def _short_name(job: Job, pod: Pod) -> str:
    return replica_name(pod).removeprefix(f"{job.name}-")


def _readings(facts: Facts, *, of_running: bool = False) -> Iterator[Progress]:
    """The final ones that were asked for, and what the logs of other exits add.

    With `of_running`, also every other reading of a container that was running.
    """
    places = {each.request: each.place for each in facts.progress_reads}
    for request, report in (facts.logs or {}).items():
        if report is None or (found := report.progress) is None:
            continue
        if place := places.get(request):
            yield found.placed(place).seen
            continue
        others = (pod for pod in (*facts.launcher_pods, *facts.departed) if pod.name == request.pod)
        pod = facts.pods.get(request.pod) or next(others, None)
        if pod and (of_running or request.exit_code is not None or request.reading < 0):
            found = found.placed(Place.of(pod, request.started_at, facts.job.state.attempt.number))
            if replica_name(pod) in reporter_names(facts.job)[:1]:
                yield found.seen
            else:
                # Its own lines may count otherwise than the lead's, and have a loss of their own.
                yield found.certain if found.by_agent else Progress(notices=found.seen.notices)


def _with_save(progress: Progress, state: JobState) -> Progress:
    """A save that was asked for shows the step even if the log can no longer be read."""
    save = state.lifetime.latest_save
    if save is None or save.checkpoint is None or save.ended_at is None:
        return progress
    checkpoint, last = save.checkpoint, next(reversed(progress.stretches), None)
    if last and (last.attempt != save.attempt or last.began_at > save.ended_at):
        return progress
    if progress.checkpoint is None or progress.checkpoint.step < checkpoint.step:
        progress = replace(progress, checkpoint=checkpoint)
    # Unless attempts are numbered, the last stretch may be of an earlier run than the save.
    if last is None or last.last_step >= checkpoint.step or not state.marks_pods:
        return progress
    at = max(after(save.ended_at, -checkpoint.seconds), last.last_step_at)
    return with_stretch(progress, replace(last, last_step=checkpoint.step, last_step_at=at))
