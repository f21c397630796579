"""The label and annotation keys that we read or write."""

from typing import Final

# Every child gets this label and every watch selects on it. Kubeflow's operators put it on all
# their pods, so we see those without touching them, a launcher Job's included.
OPERATOR_NAME: Final = "training.kubeflow.org/operator-name"
JOB_NAME: Final = "training.kubeflow.org/job-name"
JOB_ROLE: Final = "training.kubeflow.org/job-role"
REPLICA_TYPE: Final = "training.kubeflow.org/replica-type"
REPLICA_INDEX: Final = "training.kubeflow.org/replica-index"

# On the pods of a TrainJob. Those that JobSet runs have none of the labels above.
JOBSET_NAME: Final = "jobset.sigs.k8s.io/jobset-name"
JOBSET_UID: Final = "jobset.sigs.k8s.io/jobset-uid"
JOBSET_RESTARTS: Final = "jobset.sigs.k8s.io/restart-attempt"
COMPLETION_INDEX: Final = "batch.kubernetes.io/job-completion-index"

# The annotation by which a pod belongs to a PodGroup of KAI Scheduler's.
KAI_POD_GROUP: Final = "pod-group-name"

# On a job that Kueue admits.
KUEUE_QUEUE: Final = "kueue.x-k8s.io/queue-name"
KUEUE_PREFIX: Final = "kueue.x-k8s.io/"
# On a Workload.
KUEUE_JOB_UID: Final = "kueue.x-k8s.io/job-uid"
# On a TrainJob's runtime, with the value "deprecated".
RUNTIME_SUPPORT: Final = "trainer.kubeflow.org/support"

OUR_PREFIX: Final = "trainwarden.io/"
RECOVERY: Final = "trainwarden.io/recovery"
RESTART_SCOPE: Final = "trainwarden.io/restart-scope"
FAILURE_POLICY: Final = "trainwarden.io/failure-policy"
START_TIMEOUT: Final = "trainwarden.io/start-timeout"
FORCE_DELETE_AFTER: Final = "trainwarden.io/force-delete-after"
SIDECAR_GRACE: Final = "trainwarden.io/sidecar-grace"
TRUST_EXIT_ZERO: Final = "trainwarden.io/trust-exit-zero"
HANG_TIMEOUT: Final = "trainwarden.io/hang-timeout"
PROGRESS_PATTERN: Final = "trainwarden.io/progress-pattern"
# This one is also on each pod that has the agent.
AGENT: Final = "trainwarden.io/agent"
RESTART_IN_PLACE: Final = "trainwarden.io/restart-in-place"
AVOID_BAD_NODES: Final = "trainwarden.io/avoid-bad-nodes"
SAVE_BEFORE_STOP: Final = "trainwarden.io/save-before-stop"
SAVE_SIGNAL: Final = "trainwarden.io/save-signal"
SAVE_PERIODICALLY: Final = "trainwarden.io/save-periodically"
RESUME: Final = "trainwarden.io/resume"
TRAINER_STATUS: Final = "trainwarden.io/trainer-status"
# These are for a Namespace alone. Each is the default of a field in its jobs' run policy.
TTL_AFTER_FINISHED: Final = "trainwarden.io/ttl-after-finished"
ACTIVE_DEADLINE: Final = "trainwarden.io/active-deadline"
BACKOFF_LIMIT: Final = "trainwarden.io/backoff-limit"
CLEAN_POD_POLICY: Final = "trainwarden.io/clean-pod-policy"
RUN_POLICY_FIELDS: Final = {
    TTL_AFTER_FINISHED: "ttlSecondsAfterFinished",
    ACTIVE_DEADLINE: "activeDeadlineSeconds",
    BACKOFF_LIMIT: "backoffLimit",
    CLEAN_POD_POLICY: "cleanPodPolicy",
}
# What a user asks of a job. Each value begins with the job's UID, so that a copy of the job is not
# affected. They have a prefix of their own, which an earlier controller ignores.
CANCEL: Final = "action.trainwarden.io/cancel"
RESTART: Final = "action.trainwarden.io/restart"
CHECKPOINT: Final = "action.trainwarden.io/checkpoint"
# On the jobs of one `submit --set`: a label with the sweep's name, and an annotation with the job's
# variables as JSON. The annotation is no setting, so it has a prefix of its own.
SWEEP: Final = "trainwarden.io/sweep"
SWEEP_VALUES: Final = "sweep.trainwarden.io/values"
# What we write on a job. The last two repeat a part of the first, for others to read.
STATE: Final = "trainwarden.io/state"
RESTART_COUNT: Final = "trainwarden.io/restart-count"
RESTART_CAUSES: Final = "trainwarden.io/restart-causes"
OUR_RECORDS: Final = (STATE, RESTART_COUNT, RESTART_CAUSES)
# On the pods of a job that may have more than one attempt.
ATTEMPT: Final = "trainwarden.io/attempt"
# On a pod that restarts in place: the restart count of the container that is to run its attempt,
# and the latest attempt that has to stop.
ATTEMPT_RUN: Final = "trainwarden.io/attempt-run"
STOP_ATTEMPT: Final = "trainwarden.io/stop-attempt"
# On a pod whose ranks are to save: the request's number, a space, and for how many seconds they
# then wait to be stopped.
SAVE_REQUEST: Final = "trainwarden.io/save-request"
# On a pod that we have told to stop: when we did.
STOP_REQUESTED_AT: Final = "trainwarden.io/stop-requested-at"
# On a pod whose kubelet was asked to show that it is alive. It is also the key of a toleration.
ASKED_AT: Final = "trainwarden.io/asked-at"
# On a pod that is parked for a restart: the image that it is to get back.
PARKED_IMAGE: Final = "trainwarden.io/parked-image"
# On a pod that was parked: the restart count with which its attempt began, and how many of its
# restarts are not charged.
FIRST_RUN: Final = "trainwarden.io/first-run"
FREE_RESTARTS: Final = "trainwarden.io/free-restarts"
# On a pod that may not be scheduled to these nodes.
AVOIDED_NODES: Final = "trainwarden.io/avoided-nodes"
# On a pod or a launcher Job. It shows whether the job's spec has been edited since.
TEMPLATE_DIGEST: Final = "trainwarden.io/template-digest"
# On a pod whose variables tell it how many replicas there are.
WORLD_SIZE: Final = "trainwarden.io/world-size"
# On the pods of a kind whose main container has no one name.
MAIN_CONTAINER: Final = "trainwarden.io/main-container"
# On a launcher Job that has created no pod: when we last prompted the Job controller.
PROMPTED_AT: Final = "trainwarden.io/prompted-at"


def annotation_path(key: str) -> str:
    """Where a JSON patch finds that annotation."""
    return f"/metadata/annotations/{key.replace('/', '~1')}"
