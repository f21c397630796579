"""Has the ranks save a checkpoint: before their pods are stopped, and when a user asks.

A stop is decided and stored as it would be without a save, so no exit can count as a result from
then on. Only its steps wait: until the agents answer, a rank ends, or the time is up. The request
goes to each pod as an annotation, and the answer comes from the log of one of them.
"""

from collections.abc import Iterator
from datetime import datetime
from functools import partial

from msgspec.structs import replace

from controller.api import labels
from controller.api.cause import Block, Hint
from controller.api.job import Job
from controller.api.logs import LogRequest
from controller.api.progress import Checkpoint
from controller.api.saves import MAX_SAVE_SECONDS, Save, SaveResult, timeout_of
from controller.api.state import JobState, StopReason
from controller.api.status import JobStatus, Phase
from controller.api.times import Timer, after
from controller.diagnosis.wording import describe_save
from controller.kube.resources import PODS
from controller.lifecycle import progress, runs
from controller.lifecycle.plan import JobEvent, Patch, Plan, Steps, annotations_patch
from controller.lifecycle.snapshot import PodView, Snapshot
from controller.logs.saves import SaveAnswer

# An agent answers at once, so this only allows for the kubelet to pass the request on. Logs that
# are slow or unreadable get the second, longer time.
ANSWER_SECONDS, _UNREAD_SECONDS = 10, 30
# When a rank has ended, the log is read for this much longer, since it may have saved just before.
_LAST_WORD_SECONDS = 1.5
# A preStop hook may begin this much earlier than our request.
_HOOK_LEAD_SECONDS = 3
# Ranks that have saved wait this long past the timeout to be stopped. Then they train on, so that
# a controller that has gone cannot leave them idle.
_HOLD_SECONDS = 120
# Until that many seconds have passed, the log is read at this interval.
_POLL_INTERVALS = ((ANSWER_SECONDS, 0.5), (60, 1), (float("inf"), 3))
# After these the ranks are known not to be training together.
_RANKS_ARE_APART = (StopReason.VOID_EXIT, StopReason.RANKS_APART)
_REFUSALS = (Block.ADMISSION_DENIED, Block.FORBIDDEN, Block.WEBHOOK_UNAVAILABLE)
_BAD_NEWS = (SaveResult.FAILED, SaveResult.NO_ANSWER, SaveResult.TIMED_OUT, SaveResult.INTERRUPTED)


def follow(snapshot: Snapshot, plan: Plan) -> None:
    """Begins or follows a save, and withholds the plan's steps while a stop waits for one."""
    job, old = snapshot.job, plan.state.lifetime.latest_save
    if plan.waits_for_logs:
        return
    save = _begun(snapshot, plan) or old
    if save is None or (save is old and save.result):
        return
    if save is old:
        save = _followed(snapshot, plan, save)
    if save.result or old is None or save.number != old.number:
        plan.events.append(_event_of(job, save))
    plan.state = plan.state.with_lifetime(latest_save=save)
    if save.before_stop and save.result is SaveResult.SAVED:
        # A job that has just trained and saved is in no crash loop, however many nodes are drained.
        plan.state = plan.state.with_run(retry_at=None)
    if plan.state.is_saving:
        plan.steps, plan.delete_job = Steps(), False
    # A script may exit with 0 on its signal, so it is asked only once the stop is known to stand.
    if not save.result and (_is_stopped(job.state, job.status) or not save.before_stop):
        plan.steps.changes += _requests(snapshot, save)


def _begun(snapshot: Snapshot, plan: Plan) -> Save | None:
    job, old = snapshot.job, plan.state.lifetime.latest_save
    is_requested = job.checkpoint_request not in ("", old and old.request)
    is_stopping = _is_stopped(plan.state, plan.status)
    is_new_stop = is_stopping and not _is_stopped(job.state, job.status)
    before_stop = is_new_stop and job.saves_before_stop
    if job.status.finished or job.state.is_saving or not (before_stop or is_requested):
        return None
    number, token = old.number + 1 if old else 1, job.checkpoint_request
    save = Save(number, job.state.attempt.number, snapshot.now, before_stop, token)
    why = _why_not_now(snapshot, plan)
    if before_stop and not why:
        return save
    if not is_requested:
        return None
    why = _why_not_on_request(job) or ("it is being stopped" if is_stopping else why)
    save = replace(save, before_stop=False)
    return _over(save, snapshot.now, SaveResult.DECLINED, why) if why else save


def _why_not_on_request(job: Job) -> str:
    """Empty if the job's pods are built to save and then train on."""
    handling = job.state.run.handling
    if handling.save_signal:
        return "its script saves on a signal, after which it may exit as if it had finished"
    if not (handling.agent and (handling.saves_before_stop or handling.saves_periodically)):
        return f"its pods were started without the agent's saves. Set {labels.RECOVERY}: auto"
    return ""


def _why_not_now(snapshot: Snapshot, plan: Plan) -> str:
    job, blocked = snapshot.job, snapshot.job.status.holding(Phase.BLOCKED)
    is_stalled = blocked and blocked.reason == Block.NO_PROGRESS and job.hint is not Hint.RANK_BUSY
    if is_stalled or (plan.stall and plan.stall.is_past_timeout):
        return "its ranks make no progress"
    # A save must be stored first, and a job that may not be patched must still end.
    if blocked and blocked.reason in _REFUSALS:
        return "the controller's requests for it are refused"
    stop = plan.state.stopping
    if (stop and stop.reason in _RANKS_ARE_APART) or _has_lost_a_rank(snapshot):
        return "one of its ranks has ended"
    # The kubelet passes no request on to a pod that is being deleted. Its preStop hook saves.
    if not any(_can_be_asked(pod) and not _only_launches(pod) for pod in _trainers(snapshot)):
        return "none of its pods runs with the agent"
    return ""


def _followed(snapshot: Snapshot, plan: Plan, save: Save) -> Save:
    job, timer, now = snapshot.job, snapshot.timer, snapshot.now
    # Another leader's clock may have been ahead of ours.
    save = replace(save, asked_at=min(save.asked_at, now))
    is_withdrawn = save.before_stop != _is_stopped(plan.state, plan.status)
    if is_withdrawn or save.attempt != job.state.attempt.number:
        is_signalled = save.is_accepted and job.state.run.handling.save_signal
        return _over(save, now, SaveResult.SIGNALLED if is_signalled else SaveResult.INTERRUPTED)
    answer, read_at = _answer(snapshot, plan, save)
    if answer and answer.result not in (None, SaveResult.SIGNALLED):
        return _over(replace(save, checkpoint=answer.checkpoint), now, answer.result, answer.why)
    save = replace(save, is_accepted=save.is_accepted or answer is not None)

    timeout = timeout_of(save, job.recovery.save_timeout)
    is_late = timer.passed(save.asked_at, timeout)
    if job.state.run.handling.save_signal and (save.is_accepted or _has_lost_a_rank(snapshot)):
        # Each rank saves by itself, so the first to exit says nothing of the others.
        saving = (pod for pod in _trainers(snapshot) if pod.has_own_log and _runs(pod))
        return _over(save, now, SaveResult.SIGNALLED) if is_late or not any(saving) else save
    if save.lost_at or _has_lost_a_rank(snapshot) or not any(map(_runs, _trainers(snapshot))):
        save = replace(save, lost_at=min(save.lost_at or now, now))
        if not save.is_accepted and (checkpoint := _saved_by_hooks(snapshot, save)):
            return _over(replace(save, checkpoint=checkpoint), now, SaveResult.SAVED)
        if timer.passed(save.lost_at or now, _LAST_WORD_SECONDS):
            return _over(save, now, SaveResult.INTERRUPTED)
    if save.is_accepted:
        return _over(save, now, SaveResult.TIMED_OUT) if is_late else save
    is_silent = read_at >= after(save.asked_at, ANSWER_SECONDS)
    is_silent |= is_late or timer.passed(save.asked_at, _UNREAD_SECONDS)
    return _over(save, now, SaveResult.NO_ANSWER) if is_silent else save


def _saved_by_hooks(snapshot: Snapshot, save: Save) -> Checkpoint | None:
    """Pods that are all evicted at once never get our request, but their preStop hooks save."""
    read = progress.as_read_so_far(snapshot.facts)
    checkpoint, last = read.checkpoint, next(reversed(read.stretches), None)
    if not (checkpoint and checkpoint.by_agent and last and last.attempt == save.attempt):
        return None
    # An older reading may end with a periodic save, after which the ranks went on.
    is_recent = after(last.last_step_at, _HOOK_LEAD_SECONDS) >= save.asked_at
    return checkpoint if is_recent and checkpoint.step >= last.last_step else None


def _answer(snapshot: Snapshot, plan: Plan, save: Save) -> tuple[SaveAnswer | None, datetime]:
    """Asks for the next reading once the last is complete. Returns that one's answer and time."""
    candidates = (p for p in _trainers(snapshot) if _has_agent(p) and not _only_launches(p))
    pod = min(candidates, key=_unfitness, default=None)
    if pod is None or (logs := snapshot.facts.logs) is None:
        return None, save.asked_at

    def request_at(moment: datetime) -> LogRequest:
        return runs.request_for_running(pod, pod.main, int(moment.timestamp() * 1000))

    # A rank's end gets a reading of its own, since the next usual one may come too late.
    due = sorted({*_poll_times(save.asked_at, snapshot.timer), *filter(None, [save.lost_at])})
    done = next((n for n in reversed(range(len(due))) if request_at(due[n]) in logs), None)
    plan.log_requests += map(request_at, due[:1] if done is None else due[done : done + 2])
    if done is None or (report := logs[request_at(due[done])]) is None:
        return None, save.asked_at
    answer = report.save
    return answer if answer and answer.number == save.number else None, due[done]


def _poll_times(since: datetime, timer: Timer) -> Iterator[datetime]:
    """Those that have passed. Asking the timer about the next one schedules a pass."""
    offset = _POLL_INTERVALS[0][1]
    while offset <= MAX_SAVE_SECONDS and timer.passed(since, offset):
        yield after(since, offset)
        offset += next(seconds for until, seconds in _POLL_INTERVALS if offset < until)


def _requests(snapshot: Snapshot, save: Save) -> Iterator[Patch]:
    hold = (snapshot.job.recovery.save_timeout or 0) + _HOLD_SECONDS if save.before_stop else 0
    body = partial(annotations_patch, {labels.SAVE_REQUEST: f"{save.number} {hold:.0f}"})
    for pod in filter(_can_be_asked, _trainers(snapshot)):
        if pod.metadata.annotations.save_request.partition(" ")[0] != str(save.number):
            yield Patch(PODS, pod, body, exact=False, optional=True)


def _over(save: Save, now: datetime, result: SaveResult | None, why: str = "") -> Save:
    return replace(save, result=result, ended_at=now, why=why)


def _event_of(job: Job, save: Save) -> JobEvent:
    reason = {None: "Saving", SaveResult.SAVED: "Saved"}.get(save.result, f"Save{save.result}")
    is_bad = save.result in _BAD_NEWS
    return JobEvent("Warning" if is_bad else "Normal", reason, describe_save(job, save))


def _is_stopped(state: JobState, status: JobStatus) -> bool:
    return bool(state.stopping) or status.holds(Phase.FAILED) or status.holds(Phase.SUSPENDED)


def _trainers(snapshot: Snapshot) -> Iterator[PodView]:
    """The present attempt's pods that take part in the training, with those that have just gone."""
    pods = (pod for pod in snapshot.known_pods if not pod.is_stale)
    return (pod for pod in pods if pod.role and not pod.role.rule.auxiliary)


def _has_lost_a_rank(snapshot: Snapshot) -> bool:
    # A launcher's Job keeps the pods of its earlier tries.
    alive = {pod.replica for pod in _trainers(snapshot) if _runs(pod) and not pod.has_ended}
    present = (pod for pod in _trainers(snapshot) if pod.has_started and pod.replica not in alive)
    return any(pod.gone or pod.has_ended or pod.node_is_lost for pod in present)


def _runs(pod: PodView) -> bool:
    return pod.main.state.running is not None and not (pod.gone or pod.node_is_lost)


def _has_agent(pod: PodView) -> bool:
    return bool(pod.metadata.annotations.agent) and pod.has_started and not pod.gone


def _can_be_asked(pod: PodView) -> bool:
    return _has_agent(pod) and _runs(pod) and not pod.terminating


def _only_launches(pod: PodView) -> bool:
    return pod.role is not None and pod.role.rule.launches


def _unfitness(pod: PodView) -> tuple[object, ...]:
    """The pod that answers best comes first."""
    return not _can_be_asked(pod), bool(pod.role and pod.role.rule.works_alone), pod.index, pod.name
