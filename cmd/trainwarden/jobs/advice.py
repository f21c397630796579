"""The next thing to try: for the cause if the message shows one we know, or else for the reason."""

from collections.abc import Sequence

from controller.api import notes
from controller.api.durations import format_duration
from controller.api.error_classes import ERROR_CLASSES
from controller.api.job import Job
from controller.api.pod import ISTIO_PROXY, Pod
from controller.api.reasons import Block, Failure
from controller.api.status import Phase
from controller.diagnosis.added_containers import WE_ADD
from controller.diagnosis.kueue import NOT_RESUMED
from controller.diagnosis.scheduling import NO_SCHEDULER
from controller.diagnosis.wording import HAS_OLD_TEMPLATE
from controller.lifecycle.restarts.losses import has_peers
from controller.quota.wording import NEVER_FITS
from trainwarden.jobs.summary import ELSEWHERE, UNSEEN, JobSummary, has_recent_error

NO_CONTROLLER = (
    "Run `trainwarden doctor`, or tell whoever runs the controller. Pods run on meanwhile."
)
FREE_IDLE_GPUS = (
    "Other jobs hold GPUs and do nothing with them. `trainwarden cancel NAME -n NAMESPACE` frees "
    "those, and keeps the logs. Otherwise:"
)

_AGAIN = "then delete the job and submit it again"
_RESUBMIT = "`trainwarden resubmit {job}` runs it again"
_THEN_SUBMIT = "Then submit the job again."
_READ_LOGS = "`trainwarden logs {job}` has every replica's log"

_WORKLOAD = "`kubectl describe workloads -n {namespace} -l kueue.x-k8s.io/job-uid={uid}`"
_EDIT_APPLIES = "Edit the job, and pods that have not started are replaced"

_OF_FAILURE = {
    Failure.INVALID_SPEC: f"Fix those fields, {_AGAIN}. `trainwarden validate FILE` finds their "
    "lines.",
    Failure.POD_REJECTED: f"Fix the pod template, {_AGAIN}. `trainwarden validate --server FILE` "
    "checks it.",
    Failure.REPLICA_FAILED: f"Fix that failure. {_READ_LOGS}.",
    Failure.CANCELLED: "Any pods that remain keep their logs until the job is deleted.",
    Failure.BACKOFF_LIMIT_EXCEEDED: "Start with the first failure: later ones are often its "
    "effects. If it was bad luck, raise backoffLimit.",
    Failure.MASTER_UNREACHABLE: "Check the master's readiness probe, the workers' dnsPolicy, "
    "cluster DNS and network policies.",
    Failure.DEADLINE_EXCEEDED: "Raise activeDeadlineSeconds or, if the job was blocked, remove "
    "that cause.",
    Failure.START_TIMEOUT: "Remove what held the pods back, or raise trainwarden.io/start-timeout.",
    Failure.HUNG: "Start with the rank that others waited for, or else with the replica that fell "
    "silent first. If the job was only busy, raise trainwarden.io/hang-timeout; to restart after a "
    "hang, set restartPolicy to OnFailure.",
}
_OF_BLOCK = {
    Block.INTERNAL_ERROR: "This is a bug in trainwarden. Report it, with the trace from the "
    "controller's log.",
    Block.STATE_TOO_NEW: "Run that later release of trainwarden again, or submit the job anew.",
    Block.CACHE_UNAVAILABLE: "Run `trainwarden doctor`: a CRD or a permission is missing.",
    Block.INVALID_SPEC: "Undo the edit. The job keeps its pods meanwhile.",
    Block.POD_REJECTED: "Fix the pod template, or remove the policy that refuses it.",
    Block.TOO_FEW_REPLICAS: "Raise the Worker replicas, or lower elasticPolicy.minReplicas and "
    "submit the job again.",
    Block.NOT_ADMITTED: "Waiting will not help. Fix the queue, or change the job to fit it: "
    f"{_WORKLOAD}.",
    Block.GANG_NOT_ADMITTED: "Free capacity, or check the queue and minAvailable: `kubectl "
    "describe podgroup {job}`.",
    Block.QUOTA_EXCEEDED: "Wait for room, or raise the quota: `kubectl describe quota -n "
    "{namespace}`.",
    Block.MISSING_DEPENDENCY: "Create what is missing, or correct its name in the job. The job "
    "then continues by itself.",
    Block.NAME_TAKEN: "Delete the object that has the name, or submit the job under another.",
    Block.ADMISSION_DENIED: "Change the job as that policy asks, or ask the policy's owner.",
    Block.WEBHOOK_UNAVAILABLE: "Fix that webhook, or delete its configuration if it is a leftover.",
    Block.FORBIDDEN: "Run `trainwarden doctor`, which checks the controller's permissions.",
    Block.API_UNAVAILABLE: "Check the API server. The requests are being retried.",
    Block.NODE_LOST: "Fix or delete the node. trainwarden.io/force-delete-after then frees its "
    "pods.",
    Block.SUCCESS_UNCONFIRMED: "Check that node. If it is dead, the job runs again once Kubernetes "
    "notices. If you know that the training finished: `kubectl annotate {kind} {job} "
    "trainwarden.io/trust-exit-zero=true`.",
    Block.STUCK_TERMINATING: "Remove that finalizer, or fix the node. If it is gone permanently, "
    "see trainwarden.io/force-delete-after.",
    Block.UNSCHEDULABLE: "Add a node that fits, or change the pod's requests, selector or "
    f"tolerations. {_EDIT_APPLIES}.",
    Block.SCHEDULING_GATED: "Ask whoever set the gate, such as Kueue.",
    Block.IMAGE_PULL_FAILED: "Check the image's name and tag, and the pod's imagePullSecrets. "
    f"{_EDIT_APPLIES}.",
    Block.CONTAINER_CONFIG_ERROR: "Create the Secret or ConfigMap that the container needs, or "
    "fix its settings.",
    Block.FAILED_MOUNT: "Create the Secret or ConfigMap of that volume, or check its storage.",
    Block.CONTAINER_CREATING: "Without a warning this is usually a large image: wait.",
    Block.REPLICA_ENDED: "Delete that pod to get a new one, or set its role's restartPolicy to "
    "OnFailure.",
    Block.WORLD_SIZE_MISMATCH: "Scale it back, or start all pods anew with "
    "`trainwarden restart {job}`. Under trainwarden.io/restart-scope=job, scaling does that by "
    "itself.",
    Block.CRASH_LOOP_BACK_OFF: "Fix what the first failure shows. With backoffLimit set, such a "
    "job ends.",
    Block.SIDECAR_RUNNING: "Let the main container decide: `kubectl annotate {kind} {job} "
    "trainwarden.io/sidecar-grace=10s`.",
    Block.LAUNCHER_NOT_STARTED: "Check kube-controller-manager, whose Job controller creates the "
    "launcher's pod.",
    Block.WORKERS_NOT_READY: "Check that worker's readiness probe.",
    Block.POD_NOT_READY: "Fix or remove that pod's readiness probe, then delete the pod.",
    Block.POD_NOT_STARTED: "Read that init container's log with `trainwarden logs {job} -c NAME`.",
    Block.NO_PROGRESS: "Unless it is only busy, it hangs. Look first at a replica whose last line "
    "is older than the others, or different. {hang_timeout}",
}
_OF_STATE = {
    UNSEEN: "Run `trainwarden doctor`: no controller seems to serve this job.",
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
_OUT_OF_MEMORY = "It ran out of memory: raise the container's memory limit, or use less."
_IN_QUEUE = f"Leave {{suspend}} to Kueue, which decides when it runs: {_WORKLOAD}."
_FREE_THE_PODS = "`trainwarden cancel {job}` stops the pods that still run, and keeps their logs."
# Words that the controller puts in a message, and the advice for that cause. The first counts.
_OF_CAUSE = (
    (
        WE_ADD,
        "That container is not in your template. Ask the controller's owner to change that flag.",
    ),
    (
        " busy in ",
        "Wait if that is a checkpoint or the like. A busy rank is never killed, so use "
        "`trainwarden restart {job}` if it only goes round in circles. "
        "`trainwarden stacks {job}` shows where it is now.",
    ),
    (
        "holds the GIL",
        "`py-spy dump` in that pod shows where it is. {hang_timeout}",
    ),
    (
        "and has not entered",
        "The others wait for that rank, so start at its line. `trainwarden stacks {job}` shows "
        "where each rank is now. {hang_timeout}",
    ),
    (HAS_OLD_TEMPLATE, "Delete that pod, and it is created again from the present template."),
    (NEVER_FITS, "Waiting will not help. Make the job smaller, or have the quota raised."),
    (
        "is deactivated",
        "`trainwarden resume {job}` queues it again. If Kueue itself deactivated it, first remove "
        f"the cause: {_WORKLOAD}.",
    ),
    (
        NOT_RESUMED,
        "Read Kueue's log: its update of the job is probably refused. Trainer's CRD does that if "
        "spec.trainer has an empty value, such as a variable without one.",
    ),
    (
        "has lost Kueue's entry",
        "Put that entry back, or submit the job again. `kubectl apply` removes it.",
    ),
    (
        '"vtrainjob.kb.io" denied the request: runtime',
        "Create that runtime again. Kueue refuses every update of the job without it.",
    ),
    (
        "unbound immediate PersistentVolumeClaims",
        "No volume is bound to the pod's claim. `kubectl describe pvc -n {namespace}` says why.",
    ),
    ("has no Workload", "Start Kueue, or turn this kind on in its configuration."),
    (notes.RESUMING, "Wait: it starts again as soon as the old pods have gone."),
    (
        f"The pod has {ISTIO_PROXY}",
        'Put the label sidecar.istio.io/inject: "false" on each pod template, not on the job. '
        f"{_EDIT_APPLIES}.",
    ),
    ("although the master is Ready", _OF_FAILURE[Failure.MASTER_UNREACHABLE]),
    (NO_SCHEDULER, f"Check that this scheduler runs, or change schedulerName. {_EDIT_APPLIES}."),
)
# The same for what a job that succeeded has left.
_OF_LEFTOVER = (
    ("exited with code", f"Check that the result is whole: {_READ_LOGS}."),
    (
        "had not started training",
        "Check that the program used all replicas. It ended without some.",
    ),
    ("deleted under cleanPodPolicy", "To let such replicas finish, set cleanPodPolicy to None."),
)
# For a job whose pods come from a runtime that was copied, and from fields that are immutable.
_WITHOUT_EDITS = (
    (
        _EDIT_APPLIES,
        "spec.runtimePatches reach pods that have not started. For any other change, delete the "
        "job and submit it again",
    ),
    (
        "correct its name in the job. The job then continues by itself",
        "submit the job again with the right name",
    ),
    (
        "Create what is missing, or submit",
        "Create what is missing, and the job continues by itself. Or submit",
    ),
    ("Fix the pod template", "Fix the job or its runtime"),
    ("raise backoffLimit", "raise backoffLimit or maxRestarts in the runtime"),
    ("With backoffLimit set, such a job ends", "It ends when its backoffLimit is used up"),
    (
        "Check that worker's readiness probe",
        "Read that pod's log, and check its readiness probe. To change the probe, fix the runtime "
        "and submit the job again",
    ),
    ("; to restart after a hang, set restartPolicy to OnFailure", ""),
    (
        "Fix or remove that pod's readiness probe, then delete the pod",
        "Fix that readiness probe in the runtime, and submit the job again",
    ),
)


def advise(job: Job, summary: JobSummary, first_failure: str, pods: Sequence[Pod] = ()) -> str:
    conventions = job.kind.conventions
    running = sum(each.active for each in job.status.replica_statuses.values())
    if conventions.counts_whole_roles:
        running = sum(pod.status.phase == "Running" for pod in pods)
    steps = [_next_step(job, summary, first_failure)]
    if of_error := _of_error(job, summary):
        keeps_own = summary.state != Phase.FAILED and summary.reason != Block.CRASH_LOOP_BACK_OFF
        steps = [*of_error, *(steps if keeps_own and summary.reason else ())]
    if running and summary.state == Phase.SUCCEEDED:
        steps = [words for cause, words in _OF_LEFTOVER if cause in summary.message][:1]
    if running and (summary.state == Phase.SUCCEEDED or notes.LEFT_RUNNING in summary.message):
        steps.append(
            _FREE_THE_PODS if job.leaves_pods_running else "Its last pods are being stopped."
        )
    scope = "" if summary.namespace == "default" else f" -n {summary.namespace}"
    text = " ".join(steps)
    for editing, instead in () if conventions.pods_are_editable else _WITHOUT_EDITS:
        text = text.replace(editing, instead)
    if summary.state == Phase.FAILED and _AGAIN not in text and _THEN_SUBMIT not in text:
        text += f" {_RESUBMIT}, with --image if that has changed."
    return text.format(
        suspend=conventions.suspend_field,
        job=summary.name + scope,
        kind=summary.kind.lower(),
        namespace=summary.namespace,
        uid=job.metadata.uid,
        running=running,
        replicas=job.total_replicas,
        hang_timeout=_of_hang_timeout(job.recovery.hang_timeout),
    )


def _of_hang_timeout(seconds: float | None) -> str:
    if seconds is None:
        return "With trainwarden.io/hang-timeout, a hang counts as a failure."
    return f"A hang counts as a failure after the job's hang-timeout of {format_duration(seconds)}."


def _of_error(job: Job, summary: JobSummary) -> list[str]:
    """The advice for the root cause, if that is what ails the job now."""
    cause = summary.root_cause
    found = ERROR_CLASSES.get(cause.error_class) if cause else None
    if cause is None or found is None:
        return []
    if summary.state == Phase.FAILED:
        if cause.error not in summary.message and "(OOMKilled)" not in summary.message:
            return []
    elif summary.state == Phase.SUSPENDED or not has_recent_error(job):
        return []
    steps = [found.advice]
    if summary.restarts and not found.retry_helps and not job.state.handling.rules:
        rule = "[{{action: FailJob, onErrors: [" + found.name + "]}}]"
        steps.append(
            f"To end at the first such error, set trainwarden.io/failure-policy to {rule}."
        )
    restarts_alone = job.recovery.restarts_alone and not job.kind.is_elastic(job)
    failed = (each.outcome for each in job.state.recent_restarts[-1:] if each.outcome)
    restarts_alone &= all(has_peers(job, outcome) for outcome in failed)
    if summary.restarts and restarts_alone and (job.kind.world_size(job) or 0) > 1:
        steps.append(
            "Ranks that restart alone may wait for each other for ever: remove "
            "trainwarden.io/restart-scope, or set it to job."
        )
    return steps


def _next_step(job: Job, summary: JobSummary, first_failure: str) -> str:
    by_cause = _OF_LEFTOVER if summary.state == Phase.SUCCEEDED else _OF_CAUSE
    if words := next((words for cause, words in by_cause if cause in summary.message), None):
        if summary.state != Phase.FAILED:
            return words
        if WE_ADD in summary.message:
            return f"{words} {_THEN_SUBMIT}"
    crashed = summary.reason in (
        Failure.REPLICA_FAILED,
        Failure.BACKOFF_LIMIT_EXCEEDED,
        Block.CRASH_LOOP_BACK_OFF,
    )
    if crashed and "(OOMKilled)" in first_failure:
        return _OUT_OF_MEMORY
    if crashed and "(StartError)" in first_failure:
        return "The container cannot start. Check its command, and that the image has that program."
    if summary.state == ELSEWHERE and job.policy.taken_by:
        return "Let it finish there, or delete it and submit it again once Trainer is stopped."
    if summary.state == Phase.RUNNING and job.state.confirming:
        return "Wait: the job succeeds once its other replicas bear that exit out."
    if summary.state == Phase.RESTARTING and job.state.rejoin and not job.state.restarting:
        return (
            "Wait: ranks that do not find each other again are restarted together. If this "
            "recurs, start with the first failure."
        )
    if summary.state == Phase.CREATED and summary.message:
        return "Wait. `trainwarden logs {job} -f` shows what runs now."
    if summary.state == Phase.SUSPENDED and (job.queue or summary.message):
        return _IN_QUEUE
    table = _OF_FAILURE if summary.state == Phase.FAILED else _OF_BLOCK
    by_reason = {reason.value: words for reason, words in table.items()}
    return by_reason.get(summary.reason) or _OF_STATE.get(summary.state, "")
