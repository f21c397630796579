"""The next thing to try. It is chosen by a job's stored hint, error class or reason.

A message is never consulted, since it quotes tenants' text, which could then steer the advice.
"""

from collections.abc import Mapping
from datetime import datetime

from controller.api.cause import (
    CUT_SHORT,
    HOLDS_UP_REPAIR,
    HUNG,
    LATE_FAILURE,
    LEFT_RUNNING,
    NOT_STARTED,
    ON_UNHEALTHY_NODE,
    QUEUE_IGNORED,
    Block,
    Failure,
    Hint,
)
from controller.api.error_classes import ERROR_CLASSES, advice_for
from controller.api.job import DeletionCause, Job
from controller.api.logs import BlindSpot
from controller.api.status import Phase
from controller.api.times import format_duration
from controller.diagnosis.causes import fatal_error
from controller.lifecycle.restarts.losses import has_peers
from controller.views.others import advice as others
from controller.views.scope import ANY_READER, Scope
from controller.views.summary import ELSEWHERE, UNSEEN, JobSummary, has_recent_error, run_warnings

_AGAIN = "then delete the job and submit it again"
_DIVERGED = (
    "Do not use the weights from after the loss stopped being finite. Go back to an earlier "
    "checkpoint, and check the learning rate, the precision and the data."
)
_RESUBMIT = "`trainwarden resubmit {job}` runs it again"
_VALIDATE = "`trainwarden validate --server FILE{flags}` checks it"
_READ_LOGS = "`trainwarden logs {job}` has every replica's log"

_WORKLOAD = "`kubectl describe workloads{flags} -l kueue.x-k8s.io/job-uid={uid}`"

_AFTER_A_HANG = (
    "Start with the rank that others waited for, or else with the replica that fell silent first. "
    "If the job was only busy, raise trainwarden.io/hang-timeout"
)

_OF_FAILURE: Mapping[str, str] = {
    Failure.INVALID_SPEC: f"Fix those fields, {_AGAIN}. `trainwarden validate FILE` finds their "
    "lines.",
    Failure.POD_REJECTED: f"Fix {{template}}, {_AGAIN}. {_VALIDATE}.",
    Failure.REPLICA_FAILED: f"Fix that failure. {_READ_LOGS}.",
    Failure.CANCELLED: "Any pods that remain keep their logs until the job is deleted.",
    Failure.BACKOFF_LIMIT_EXCEEDED: "Start with the first failure: later ones are often its "
    "effects. If it was bad luck, raise {limits}.",
    Failure.MASTER_UNREACHABLE: "Check the master's readiness probe, the workers' dnsPolicy, "
    "cluster DNS and network policies.",
    Failure.DEADLINE_EXCEEDED: "Raise activeDeadlineSeconds or, if the job was blocked, remove "
    "that cause.",
    Failure.START_TIMEOUT: "Remove what held the pods back, or raise trainwarden.io/start-timeout.",
    Failure.HUNG: _AFTER_A_HANG + "{or_restart}.",
}
_OF_BLOCK: Mapping[str, str] = {
    Block.INTERNAL_ERROR: "This is a bug in trainwarden. Report it, with the trace from the "
    "controller's log.",
    Block.STATE_TOO_NEW: "Run that later release of trainwarden again, or submit the job anew.",
    Block.CACHE_UNAVAILABLE: "Run {doctor}: a CRD or a permission is missing.",
    Block.INVALID_SPEC: "Undo the edit. The job keeps its pods meanwhile.",
    Block.POD_REJECTED: "Fix {template}, or remove the policy that refuses it.",
    Block.TOO_FEW_REPLICAS: "Raise the Worker replicas, or lower elasticPolicy.minReplicas and "
    "submit the job again.",
    Block.NOT_ADMITTED: "Waiting will not help. Fix the queue, or change the job to fit it: "
    f"{_WORKLOAD}.",
    Block.GANG_NOT_ADMITTED: "Free capacity, or check the queue and minAvailable: `kubectl "
    "describe podgroup {job}`.",
    Block.QUOTA_EXCEEDED: "Wait for room, or raise the quota: `kubectl describe quota{flags}`.",
    Block.MISSING_DEPENDENCY: "Create what is missing, or correct its name in the job. The job "
    "then continues by itself.",
    Block.NAME_TAKEN: "Delete the object that has the name, or submit the job under another.",
    Block.ADMISSION_DENIED: "Change the job as that policy asks, or ask the policy's owner.",
    Block.WEBHOOK_UNAVAILABLE: "Fix that webhook, or delete its configuration if it is a leftover.",
    Block.FORBIDDEN: "Run {doctor}, which checks the controller's permissions.",
    Block.API_UNAVAILABLE: "Check the API server. The requests are being retried.",
    Block.NODE_LOST: "Fix or delete the node. trainwarden.io/force-delete-after then frees its "
    "pods.",
    Block.SUCCESS_UNCONFIRMED: "Check that node. If it is dead, the job runs again once Kubernetes "
    "notices. If you know that the training finished: `kubectl annotate {kind} {job} "
    "trainwarden.io/trust-exit-zero=true`.",
    Block.STUCK_TERMINATING: "Remove that finalizer, or fix the node. If it is gone permanently, "
    "see trainwarden.io/force-delete-after.",
    Block.UNSCHEDULABLE: "Add a node that fits, or change the pod's requests, selector or "
    "tolerations. {edit}",
    Block.SCHEDULING_GATED: "Ask whoever set the gate, such as Kueue.",
    Block.IMAGE_PULL_FAILED: "Check the image's name and tag, and the pod's imagePullSecrets. "
    "{edit}",
    Block.CONTAINER_CONFIG_ERROR: "Create the Secret or ConfigMap that the container needs, or "
    "fix its settings.",
    Block.FAILED_MOUNT: "Create the Secret or ConfigMap of that volume, or check its storage.",
    Block.CONTAINER_CREATING: "Without a warning this is usually a large image: wait.",
    Block.REPLICA_ENDED: "Delete that pod to get a new one, or set its role's restartPolicy to "
    "OnFailure.",
    Block.WORLD_SIZE_MISMATCH: "Scale it back, or start all pods anew with "
    "`trainwarden restart {job}`. Under trainwarden.io/restart-scope=job, scaling does that by "
    "itself.",
    Block.CRASH_LOOP_BACK_OFF: "Fix what the first failure shows. {it_ends}",
    Block.SIDECAR_RUNNING: "Let the main container decide: `kubectl annotate {kind} {job} "
    "trainwarden.io/sidecar-grace=10s`.",
    Block.LAUNCHER_NOT_STARTED: "Check kube-controller-manager, whose Job controller creates the "
    "launcher's pod.",
    Block.WORKERS_NOT_READY: "Check that worker's readiness probe.",
    Block.POD_NOT_READY: "Fix or remove that pod's readiness probe, then delete the pod.",
    Block.POD_NOT_STARTED: "Read that init container's log with `trainwarden logs {job} -c NAME`.",
    Block.POD_NOT_CREATED: "Read the log of {operator}, and check that it runs. {doctor} shows "
    "which operators do.",
    Block.NO_PROGRESS: "Unless it is only busy, it hangs. Look first at a replica whose last line "
    "is older than the others, or different. {hang_timeout}",
}
_OF_STATE: Mapping[str, str] = {
    UNSEEN: "Run {doctor}: no controller seems to serve this job.",
    ELSEWHERE: "Look at its Workload in Kueue.",
    Phase.CREATED: "{running} of {replicas} replicas run so far. If a pod gets stuck, the job will "
    "say why.",
    Phase.RUNNING: "{running} of {replicas} replicas are running. `trainwarden logs {job} -f` "
    "shows whether they make progress.",
    Phase.RESTARTING: "Wait: the next attempt is on its way. If this recurs, start with the first "
    "failure.",
    Phase.SUSPENDED: "`trainwarden resume {job}` runs it.",
    Phase.SUCCEEDED: "It succeeded, and none of its pods is running.",
    Phase.FAILED: f"{_READ_LOGS}.",
}
_IN_QUEUE = f"Leave {{suspend}} to Kueue, which decides when it runs: {_WORKLOAD}."
_FREE_THE_PODS = "`trainwarden cancel {job}` stops the pods that still run, and keeps their logs."
_OF_HINT: Mapping[Hint | None, str] = {
    Hint.ADDED_CONTAINER: "That container is not in your template. Ask the controller's owner to "
    "change that flag.",
    Hint.RANK_BUSY: "Wait if that is a checkpoint or the like. A busy rank is never killed, so use "
    "`trainwarden restart {job}` if it only goes round in circles. `trainwarden stacks {job}` "
    "shows where it is now.",
    Hint.RANK_FROZEN: "`py-spy dump` in that pod shows where it is. {hang_timeout}",
    Hint.RANK_BEHIND: "The others wait for that rank, so start at its line. `trainwarden stacks "
    "{job}` shows where each rank is now. {hang_timeout}",
    Hint.RANKS_IDLE: "Unless the ranks wait for something outside the job, it hangs. Start at "
    "their lines. `trainwarden stacks {job}` shows where each rank is now. {hang_timeout}",
    Hint.RANK_UNKNOWN: "Read that replica's log with `trainwarden logs {job}`. No hang-timeout "
    "acts while a rank may be at work, so if it is stuck, use `trainwarden restart {job}`.",
    Hint.RENDEZVOUS: "The replicas have missed each other, or cannot reach each other. "
    "`trainwarden restart {job}` starts them together. {hang_timeout}",
    Hint.OLD_TEMPLATE: "Delete that pod, and it is created again from the present template.",
    Hint.NEVER_FITS: "Waiting will not help. Make the job smaller, or have the quota raised.",
    Hint.DEACTIVATED: "`trainwarden resume {job}` queues it again. If Kueue itself deactivated it, "
    f"first remove the cause: {_WORKLOAD}.",
    Hint.NOT_RESUMED: "Read Kueue's log: its update of the job is probably refused. Trainer's CRD "
    "does that if spec.trainer has an empty value, such as a variable without one.",
    Hint.LOST_KUEUE_PATCH: "Put that entry back, or submit the job again. `kubectl apply` removes "
    "it.",
    Hint.UNBOUND_CLAIM: "No volume is bound to the pod's claim. `kubectl describe pvc{flags}` "
    "says why.",
    Hint.UNALLOCATED_DEVICES: "No node that fits the pod has those devices free. `kubectl get "
    "resourceslices` shows which nodes have a driver, and `kubectl get resourceclaims -A` what is "
    "allocated. Wait for devices, or submit the job again with a claim for fewer.",
    Hint.NO_WORKLOAD: "Start Kueue, or turn this kind on in its configuration.",
    Hint.ISTIO_BLOCKS_INIT: 'Put the label sidecar.istio.io/inject: "false" on each pod template, '
    "not on the job. {edit}",
    Hint.MASTER_UNRESOLVED: _OF_FAILURE[Failure.MASTER_UNREACHABLE],
    Hint.NO_SCHEDULER: "Check that this scheduler runs, or change schedulerName. {edit}",
}
# These follow the advice for the error itself.
_OF_FINAL_FAILURE: Mapping[Hint | None, str] = {
    Hint.NO_RETRY_HELPS: "Until that is changed, a retry would fail in the same way. If you know "
    "better, a Count rule in trainwarden.io/failure-policy has it retried.",
    Hint.REPEATED: "It failed twice at the same place, so look at the code, and at the data that "
    "it reads there. A Count rule in trainwarden.io/failure-policy has it retried anyway.",
}
# By the reason of the exit that made the job fail or crash-loop.
_OF_EXIT = {
    "OOMKilled": "It ran out of memory: raise the container's memory limit, or use less.",
    "StartError": "The container cannot start. Check its command, and that the image has that "
    "program.",
}
# By whether the rank for which its peers timed out was idle.
_OF_STALLED_RANK = {
    True: "Start at that rank's line. A trainwarden.io/hang-timeout that is shorter than the "
    "process group's timeout ends such a hang sooner.",
    False: "That rank was at work. If it needs that long, as for a checkpoint or an evaluation, "
    "raise the process group's timeout.",
}
_CRASHES = (Failure.REPLICA_FAILED, Failure.BACKOFF_LIMIT_EXCEEDED, Block.CRASH_LOOP_BACK_OFF)
# For a job that has succeeded. The first that applies counts.
_OF_REMARK = {
    LATE_FAILURE: f"Check that the result is whole: {_READ_LOGS}.",
    NOT_STARTED: "Check that the program used all replicas. It ended without some.",
    CUT_SHORT: "To let such replicas finish, set cleanPodPolicy to None.",
}
_OF_RUN_WARNING = {
    HOLDS_UP_REPAIR: "That node's repair waits for the job to end. `trainwarden restart {job}` "
    "moves it, unless its pods are tied to that node, but loses what it has not saved.",
    ON_UNHEALTHY_NODE: "Tell the cluster's administrator. Once that node is cordoned, "
    "`trainwarden restart {job}` moves the job, but loses what it has not saved.",
    QUEUE_IGNORED: "No queue counts what it uses. Ask Kueue's administrator to admit such jobs, or "
    "remove the label kueue.x-k8s.io/queue-name.",
}
# The classes of error with which a launcher may fail only because it finds no workers.
_OF_MISSING_WORKERS = ("WorkersUnreachable", "RendezvousFailed", "NetworkError", "PeerLost")
_OF_FAILURE_DELETED: Mapping[str, str] = {
    **_OF_FAILURE,
    Failure.INVALID_SPEC: "Fix those fields. `trainwarden validate FILE` finds their lines.",
    Failure.POD_REJECTED: f"Fix {{template}}. {_VALIDATE}.",
    Failure.REPLICA_FAILED: "Fix that failure.",
    Failure.CANCELLED: "",
}
_OF_REMARK_DELETED = {**_OF_REMARK, LATE_FAILURE: "Check that the result is whole."}
# A TrainJob's pods come from a runtime that was copied, and from fields that are immutable. Each
# phrase is therefore given for a job whose pods can be edited, and then for one whose cannot.
_PHRASES = {
    "edit": (
        "Edit the job, and pods that have not started are replaced.",
        "spec.runtimePatches reach pods that have not started. For any other change, delete the "
        "job and submit it again.",
    ),
    "template": ("the pod template", "the job or its runtime"),
    "limits": ("backoffLimit", "backoffLimit or maxRestarts in the runtime"),
    "it_ends": (
        "With backoffLimit set, such a job ends.",
        "It ends when its backoffLimit is used up.",
    ),
    "or_restart": ("; to restart after a hang, set restartPolicy to OnFailure", ""),
}
_OF_BLOCK_WITHOUT_EDITS: Mapping[str, str] = {
    Block.MISSING_DEPENDENCY: "Create what is missing, and the job continues by itself. Or submit "
    "the job again with the right name.",
    Block.WORKERS_NOT_READY: "Read that pod's log, and check its readiness probe. To change the "
    "probe, fix the runtime and submit the job again.",
    Block.POD_NOT_READY: "Fix that readiness probe in the runtime, and submit the job again.",
}


def advise(
    job: Job,
    summary: JobSummary,
    now: datetime,
    *,
    running: int = 0,
    exit_reason: str = "",
    scope: Scope = ANY_READER,
) -> str:
    """`running` is a number of pods, and `exit_reason` is of the crash that the job is in."""
    if job.deletion:
        return _filled(_for_deleted(job, summary, now, exit_reason), job, summary, running, scope)
    has_failed = summary.state == Phase.FAILED
    remarks = {each.reason for each in job.ending.remarks} if job.ending else set()
    steps = [_next_step(job, summary, exit_reason)]
    if of_error := _of_error(job, summary, now):
        is_other_cause = summary.reason and not has_failed and summary.reason not in _CRASHES
        steps = [*of_error, *(steps if is_other_cause else ())]
    if early := _of_early_launcher(job, summary, exit_reason):
        steps = [early]
    if warnings := [_OF_RUN_WARNING.get(each.reason, "") for each in run_warnings(job)]:
        steps = [*(steps if of_error or summary.state != Phase.RUNNING else ()), *warnings]
    if job.judged and job.judged.lacks_pods and summary.reason in _CRASHES:
        steps = [*of_error, others.of_lost_logs(job)]
    if summary.state == Phase.SUCCEEDED:
        of_remarks = [words for reason, words in _OF_REMARK.items() if reason in remarks]
        steps = of_remarks[:1] or ([] if running else steps)
    if summary.progress and summary.progress.non_finite_loss:
        seems_well = summary.state in (Phase.RUNNING, Phase.SUCCEEDED) and not remarks
        steps = [_DIVERGED] if seems_well else [*steps, _DIVERGED]
    if running and (summary.state == Phase.SUCCEEDED or LEFT_RUNNING in remarks):
        free = others.FREE_THE_PODS if job.judged else _FREE_THE_PODS
        steps.append(free if job.leaves_pods_running else "Its last pods are being stopped.")
    steps += filter(None, [_OF_FINAL_FAILURE.get(job.hint)])
    if has_failed and job.hint is Hint.ADDED_CONTAINER:
        steps.append("Then submit the job again.")
    elif has_failed and early:
        steps.append("`trainwarden resubmit {job} --dry-run -o yaml` prints a copy to edit.")
    elif has_failed and summary.reason not in (Failure.INVALID_SPEC, Failure.POD_REJECTED):
        steps.append(f"{_RESUBMIT}, with --image if that has changed.")
    return _filled(steps, job, summary, running, scope)


def _for_deleted(job: Job, summary: JobSummary, now: datetime, exit_reason: str) -> list[str]:
    """No command can act on it or read its pods' logs, so all advice is for the next run."""
    steps, reason = _of_error(job, summary, now), summary.reason
    if early := _of_early_launcher(job, summary, exit_reason):
        steps = [early]
    if summary.state == Phase.SUCCEEDED:
        remarks = {each.reason for each in job.ending.remarks} if job.ending else set()
        of_remarks = (words for each, words in _OF_REMARK_DELETED.items() if each in remarks)
        steps = [next(of_remarks, "")]
    elif summary.state == Phase.FAILED:
        of_exit = _OF_EXIT.get(exit_reason) if reason in _CRASHES else None
        of_hint = _OF_HINT[job.hint] if job.hint is Hint.ADDED_CONTAINER else None
        steps = steps or [
            of_hint or of_exit or _of_last_hang(job) or _OF_FAILURE_DELETED.get(reason, "")
        ]
        steps.append(_OF_FINAL_FAILURE.get(job.hint, ""))
    elif not steps and job.status.holds(Phase.BLOCKED):
        steps = ["Remove what blocked it, or the next run may be blocked too."]
    if summary.progress and summary.progress.non_finite_loss:
        steps.append(_DIVERGED)
    steps.append("The job and its pods' logs are gone.")
    if summary.state == Phase.FAILED and job.deletion and job.deletion.cause is DeletionCause.TTL:
        steps.append("To keep the next run's logs for longer, raise ttlSecondsAfterFinished.")
    if summary.state != Phase.SUCCEEDED:
        steps.append("To run it again, submit its manifest.")
    return list(filter(None, steps))


def _filled(steps: list[str], job: Job, summary: JobSummary, running: int, scope: Scope) -> str:
    conventions = job.kind.conventions
    flags = scope.flags(summary.namespace)
    phrases = {key: phrase[not conventions.pods_are_editable] for key, phrase in _PHRASES.items()}
    return " ".join(steps).format(
        **phrases | (others.PHRASES if job.judged else {}),
        operator=job.kind.upstream_operator,
        suspend=conventions.suspend_field,
        job=summary.name + flags,
        kind=summary.kind.lower(),
        flags=flags,
        doctor=_doctor(scope),
        uid=job.metadata.uid,
        running=running,
        replicas=job.total_replicas,
        hang_timeout=_of_hang_timeout(job, summary.name + flags),
    )


def _doctor(scope: Scope) -> str:
    """It takes no -n, which would limit it to the controllers that run in the job's namespace."""
    return f"`trainwarden doctor{scope.flags()}`"


def without_controller(scope: Scope) -> str:
    return f"Run {_doctor(scope)}, or tell whoever runs the controller. Pods run on meanwhile."


def to_free_gpus(job: Job, scope: Scope) -> str:
    """It precedes the next step of a job that waits for GPUs which other jobs leave idle."""
    how = f"`trainwarden cancel NAME -n NAMESPACE{scope.flags()}` frees those, and keeps the logs"
    if job.judged:
        how = "Deleting such a job frees those, and takes its logs"
    return f"Other jobs hold GPUs and do nothing with them. {how}. Otherwise:"


def _of_hang_timeout(job: Job, reference: str) -> str:
    seconds = job.recovery.hang_timeout
    if seconds is None:
        return "With trainwarden.io/hang-timeout, a hang counts as a failure."
    if job.recovery.hang_timeout_is_auto:
        return (
            "If the agents report, a hang counts as a failure after a timeout that follows the "
            "job's steps: a minute or more, and 30 minutes outside the training loop."
        )
    if job.hint is Hint.SILENT and BlindSpot.TIMEOUT in job.state.run.blind_spots:
        restart = f"`trainwarden restart {reference}`"
        return f"Its hang-timeout is not armed, so if it hangs, use {restart}."
    return f"A hang counts as a failure after the job's hang-timeout of {format_duration(seconds)}."


def _of_error(job: Job, summary: JobSummary, now: datetime) -> list[str]:
    """The advice for the root cause, if that is what ails the job now."""
    cause = fatal_error(job)
    if not (job.status.finished or summary.state == Phase.SUSPENDED) and has_recent_error(job, now):
        cause = job.state.run.root_cause
    if cause is None or (found := ERROR_CLASSES.get(cause.error.error_class)) is None:
        return []
    advice = advice_for(cause.error, is_in_pod=True)
    steps = [_OF_STALLED_RANK[cause.certain] if cause.stalled else advice]
    if job.judged:
        # A TrainJob has no roles if the user may not read its runtime, and then may have peers.
        has_ranks = (job.kind.world_size(job) or 0) > 1 or not job.roles
        is_apart = summary.state == Phase.RUNNING and has_ranks
        return steps + [others.RESTARTED_ALONE] * is_apart
    handling = job.state.run.handling
    if summary.restarts and not (found.retry_helps or handling.rules or handling.retries_by_cause):
        rule = "[{{action: FailJob, onErrors: [" + found.name + "]}}]"
        steps.append(
            f"To end at the first such error, set trainwarden.io/failure-policy to {rule}."
        )
    restarts_alone = job.recovery.restarts_alone and not job.kind.is_elastic(job)
    failed = (each.outcome for each in job.state.lifetime.recent_restarts[-1:] if each.outcome)
    restarts_alone &= all(has_peers(job, outcome) for outcome in failed)
    if summary.restarts and restarts_alone and (job.kind.world_size(job) or 0) > 1:
        steps.append(
            "Ranks that restart alone may wait for each other for ever: remove "
            "trainwarden.io/restart-scope, or set it to job."
        )
    return steps


def _of_early_launcher(job: Job, summary: JobSummary, exit_reason: str) -> str:
    """Empty unless the job has failed or restarts because its launcher came before its workers."""
    restart = job.state.latest_restart if summary.state == Phase.RESTARTING else None
    outcome = job.ending.decisive if job.ending else restart.outcome if restart else None
    if outcome is None or not outcome.unstarted_workers or exit_reason in _OF_EXIT:
        return ""
    cause, launcher = outcome.root_cause, job.roles.get(outcome.role)
    if cause and not (cause.is_tentative or cause.error.error_class in _OF_MISSING_WORKERS):
        return ""
    early = "The launcher ran before its workers had started. If a worker was stuck, fix that."
    if launcher is None or launcher.after:
        return early
    if not job.kind.conventions.pods_are_editable:
        return (
            f"{early} To make the launcher wait, list it after node in the runtime, with "
            "`dependsOn: [{{name: node, status: Ready}}]`."
        )
    if launcher is job.launcher_role:
        return (
            f"{early} To make the launcher wait, submit the job with "
            "`launcherCreationPolicy: WaitForWorkersReady` in its spec."
        )
    return (
        f"{early} Its init container kubectl-delivery should have waited for them, so check the "
        "controller's --mpi-kubectl-delivery-image."
    )


def _of_last_hang(job: Job) -> str:
    """Empty unless a hang used up the job's backoffLimit."""
    ending = job.ending
    if ending is None or ending.failure is not Failure.BACKOFF_LIMIT_EXCEEDED:
        return ""
    return f"{_AFTER_A_HANG}." if ending.outcome and ending.outcome.reason == HUNG else ""


def _under_other_operator(job: Job, summary: JobSummary) -> str | None:
    """None if the advice is the same as under our controller."""
    if job.judged is None:
        return None
    if words := others.OF_HINT.get(job.hint):
        return words
    if job.judged.never_started:
        return "Remove what kept that pod from starting."
    if summary.state == Phase.BLOCKED and job.hint is None:
        return others.OF_BLOCK.get(summary.reason)
    return others.OF_STATE.get(summary.state)


def _next_step(job: Job, summary: JobSummary, exit_reason: str) -> str:
    state, reason = summary.state, summary.reason
    if special := _under_other_operator(job, summary) or _of_last_hang(job):
        return special
    if words := _OF_HINT.get(job.hint) or (reason in _CRASHES and _OF_EXIT.get(exit_reason)):
        return words
    if reason == Block.ADMISSION_DENIED and job.queue and job.lacks_reference:
        return "Create that runtime again. Kueue refuses every update of the job without it."
    if state == ELSEWHERE and job.policy.taken_by:
        return "Let it finish there, or delete it and submit it again once Trainer is stopped."
    if state == Phase.RUNNING and job.state.confirming:
        return "Wait: the job succeeds once its other replicas bear that exit out."
    if state == Phase.RESTARTING and job.state.run.rejoin and not job.state.restarting:
        return (
            "Wait: ranks that do not find each other again are restarted together. If this "
            "recurs, start with the first failure."
        )
    if state == Phase.CREATED and summary.message:
        return "Wait. `trainwarden logs {job} -f` shows what runs now."
    if state == Phase.SUSPENDED and not job.policy.suspend:
        return "Wait: it starts again as soon as the old pods have gone."
    if state == Phase.SUSPENDED and (job.queue or summary.message):
        return _IN_QUEUE
    table = _OF_FAILURE if state == Phase.FAILED else _OF_BLOCK
    if state == Phase.BLOCKED and not job.kind.conventions.pods_are_editable:
        table = {**table, **_OF_BLOCK_WITHOUT_EDITS}
    return table.get(reason) or _OF_STATE.get(state, "")
