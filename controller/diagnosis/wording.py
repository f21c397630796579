"""Puts what happened to a pod or a job into words. No code reads these words back."""

from msgspec.structs import replace

from controller.api.cause import (
    HUNG,
    ContainerExit,
    Disruption,
    Ending,
    Incident,
    Outcome,
    Remark,
    RootCause,
)
from controller.api.job import Job
from controller.api.labels import SAVE_BEFORE_STOP
from controller.api.pod import Exit, Pod
from controller.api.saves import Save, SaveResult
from controller.api.state import Restart, RestartScope
from controller.api.text import MAX_MESSAGE, abridge, count, sentences, shorten
from controller.api.times import format_duration

MAX_QUOTE, MAX_INCIDENT = 400, 900
_RESTARTING = {
    RestartScope.JOB: "Restarting all pods",
    RestartScope.JOB_IN_PLACE: "Restarting in place",
}


def describe_ending(job: Job, ending: Ending) -> str:
    """The message of the Succeeded or Failed condition."""
    remarks = describe_remarks(ending.remarks)
    if ending.failure is None:
        return shorten(f"{job.kind.name} {job.name} succeeded. {remarks}")
    last = describe_incident(ending.last) if ending.last else ""
    # Of several replicas that failed each by itself, only the first is on record.
    order = "First" if ending.abandoned > 1 else "Last"
    parts = [ending.summary, f"{order}, {last}" if last and ending.summary else last]
    told = [ending.last] if ending.last else []
    for lead, each in (("First", ending.first), ("Among the workers", ending.of_worker)):
        if each and not any(is_alike(each, other) for other in told):
            parts.append(f"{lead}, {abridge(describe_incident(each), MAX_INCIDENT)}")
            told.append(each)
    parts.append(ending.unread_pod and f"The log of {ending.unread_pod} could not be read")
    if not remarks:
        return shorten(sentences(*parts))
    room = MAX_MESSAGE - min(len(remarks), MAX_MESSAGE // 2) - 2
    return shorten(f"{shorten(sentences(*parts), room).removesuffix('.')}. {remarks}")


def describe_suspension(job: Job) -> str:
    """The message of the Suspended condition, if the job waits for nothing in particular."""
    return f"{job.kind.name} {job.name} is suspended."


def describe_save(job: Job, save: Save) -> str:
    """What is being done, or what came of it."""
    signal, checkpoint = job.state.run.handling.save_signal, save.checkpoint
    seconds = ((save.ended_at or save.asked_at) - save.asked_at).total_seconds()
    took, limit = format_duration(seconds), format_duration(job.recovery.save_timeout or 0)
    match save.result:
        case None if not save.before_stop:
            return "Saving a checkpoint at a user's request"
        case None:
            how = (
                f"Sending SIG{signal} so that the script saves" if signal else "Saving a checkpoint"
            )
            return f"{how} before its pods are stopped, which waits for at most {limit}"
        case SaveResult.SAVED:
            what = f"step {checkpoint.step} in {checkpoint.path}" if checkpoint else "a checkpoint"
            return f"Saved {what}"
        case SaveResult.SIGNALLED:
            return f"The script had {took} to save after SIG{signal}"
        case SaveResult.DECLINED:
            return f"No save was possible: {save.why}"
        case SaveResult.FAILED:
            return f"The save failed: {save.why}"
        case SaveResult.NO_ANSWER:
            return f"No agent answered the request for a save within {took}"
        case SaveResult.TIMED_OUT:
            advice = f". Raise {SAVE_BEFORE_STOP} if a save takes longer" * save.before_stop
            return f"The save had not finished after {took}{advice}"
    return "The ranks were stopped before they had confirmed the save"


def describe_remarks(remarks: tuple[Remark, ...]) -> str:
    return " ".join(f"{'After the end, ' * each.is_late}{each.message}." for each in remarks)


def describe_restart(restart: Restart) -> str:
    """The message of the Restarting condition."""
    incident, whole = restart.incident, _RESTARTING.get(restart.scope or RestartScope.POD)
    cause = incident.outcome.root_cause if incident.outcome else None
    if cause and not cause.certain:
        # Its description names no pod at first, so it cannot follow "after" or "Replacing".
        return f"{whole or 'Replacing a pod'}: {describe_incident(incident)}"
    return f"{f'{whole} after' if whole else 'Replacing'} {describe_incident(incident)}"


def describe_incident(incident: Incident) -> str:
    others = f" ({count(incident.others, 'more pod')} failed)" if incident.others else ""
    return sentences(describe(incident.outcome) + others if incident.outcome else "", incident.note)


def is_alike(incident: Incident, other: Incident) -> bool:
    """True if describing one of them leaves nothing to say about the other."""
    ours, theirs = incident.outcome, other.outcome
    if ours is None or theirs is None:
        return describe_incident(incident) == describe_incident(other)
    has_same_cause = _shown_cause(ours) is not None and _shown_cause(ours) == _shown_cause(theirs)
    return has_same_cause or describe(ours) == describe(theirs)


def describe(outcome: Outcome) -> str:
    """The root cause comes first, if there is one."""
    of_node = outcome.node_trouble and f"Node {outcome.blamed_node} {outcome.node_trouble}"
    return sentences(_describe(outcome), outcome.unstarted_workers, of_node)


def _describe(outcome: Outcome) -> str:
    if outcome.reason == HUNG:
        return outcome.message
    cause, exit_ = _shown_cause(outcome), outcome.exit
    if cause is None:
        return _describe_pod_end(outcome)
    if cause.pod == outcome.pod and cause.certain and exit_:
        return f"{describe_root_cause(cause)}; {_describe_exit(replace(exit_, message=''))}"
    return f"{describe_root_cause(cause)}. Then {_describe_pod_end(outcome)}"


def _shown_cause(outcome: Outcome) -> RootCause | None:
    """None if the pod's own exit says all that its root cause would."""
    cause = outcome.root_cause
    return cause if cause and (cause.pod != outcome.pod or cause.error.was_logged) else None


def describe_root_cause(cause: RootCause) -> str:
    error = cause.error
    rank = "" if error.rank is None else f" (rank {error.rank})"
    node = f" on node {cause.node}" if cause.node else ""
    if cause.stalled:
        what = "a hang" if cause.certain else "a wait for a busy rank"
        return f"{what}{node}, until its peers timed out: {error.line}"
    at = f" at {error.location}" if error.location else ""
    what = f"{cause.replica}{rank}{node}: {error.line}{at}"
    if not cause.certain:
        quiet = f"; {' and '.join(cause.suspects)} did not complain" if cause.suspects else ""
        return f"no rank stands out, since the logs show only the loss of a peer{quiet}: {what}"
    return f"{what} (and {count(cause.alike, 'more replica')} alike)" if cause.alike else what


def _describe_pod_end(outcome: Outcome) -> str:
    reason = f" ({outcome.reason})" if outcome.reason else ""
    words = quote(outcome.message)
    subject = _subject(outcome.pod, outcome.node)
    if outcome.deleted:
        return f"{subject}: was deleted{reason}{words}"
    clauses = []
    if outcome.disruption is Disruption.NODE_SHUTDOWN:
        clauses.append(f"was stopped by a node shutdown{words}")
    elif outcome.disruption is Disruption.NODE_PRESSURE or outcome.reason == "Evicted":
        clauses.append(f"was evicted{words}")
    elif outcome.disruption:
        clauses.append(f"was disrupted{reason}{words}")
    elif outcome.reason:
        clauses.append(f"ended as {outcome.reason}{words}")
    if outcome.exit:
        clauses.append(_describe_exit(outcome.exit))
    return f"{subject}: {'; '.join(clauses) or ('succeeded' if outcome.succeeded else 'failed')}"


def describe_exit(container: str, exit_: Exit) -> str:
    return _describe_exit(ContainerExit(container, exit_.exit_code, exit_.reason, exit_.message))


def describe_pod(pod: Pod) -> str:
    return _subject(pod.name, pod.spec.node_name)


def quote(message: str) -> str:
    """Someone else's words, shortened, to follow ours."""
    return f": {shorten(message, MAX_QUOTE)}" if message.strip() else ""


def _subject(pod_name: str, node: str) -> str:
    return f"pod {pod_name} on node {node}" if node else f"pod {pod_name}"


def _describe_exit(exit_: ContainerExit) -> str:
    if exit_.hides_failure:
        return f"container {exit_.container} exited with code 0, but its log ends with a crash"
    reason = f" ({exit_.reason})" if exit_.reason else ""
    words = f": {abridge(exit_.message, MAX_QUOTE)}" if exit_.message.strip() else ""
    rank = f", its rank with {exit_.rank_code}" if exit_.rank_code not in (None, exit_.code) else ""
    return f"container {exit_.container} exited with code {exit_.code}{reason}{rank}{words}"
