"""The advice that differs under another operator, which reads none of our annotations.

Each table takes precedence over its namesake in `views/advice.py`.
"""

from collections.abc import Iterator, Mapping

from controller.api.cause import Block, Hint
from controller.api.job import CleanPodPolicy, Job
from controller.api.roles import RestartPolicy
from controller.api.status import Phase
from controller.api.text import sentences

_AGAIN = "delete the job and submit it again"
# Those operators leave a pod as it is when its job is edited.
PHRASES = {"edit": "If you change the job, delete it and submit it again."}

OF_BLOCK: Mapping[str, str] = {
    Block.INVALID_SPEC: f"Fix those fields, then {_AGAIN}.",
    Block.POD_REJECTED: f"Fix what that message names, then {_AGAIN}.",
    Block.MISSING_DEPENDENCY: "Create what is missing, and the job continues by itself. Or submit "
    "the job again with the right name.",
    Block.FORBIDDEN: "Show that message to whoever runs {operator}.",
    Block.NODE_LOST: "Fix or delete the node. Its pods go once Kubernetes gives it up.",
    Block.STUCK_TERMINATING: "Remove that finalizer, or fix the node. If it is gone permanently, "
    "delete the pod with `kubectl delete pod --force`.",
    Block.SIDECAR_RUNNING: "Make that container a native sidecar, which is an init container with "
    f"restartPolicy: Always. Then {_AGAIN}.",
    Block.REPLICA_ENDED: "Delete that pod, and {operator} creates a new one.",
    Block.POD_NOT_CREATED: "Ask whoever runs {operator} whether it runs, and what its log says.",
}
OF_HINT: Mapping[Hint | None, str] = {
    Hint.ADDED_CONTAINER: "That container is not in your template. Show this to whoever runs "
    "{operator}.",
}
OF_STATE: Mapping[str, str] = {
    Phase.CREATED: "Wait. If a pod gets stuck, `trainwarden explain {job}` will say why.",
    Phase.RUNNING: "`trainwarden logs {job} -f` shows whether its replicas make progress.",
    Phase.SUCCEEDED: "It succeeded.",
}
FREE_THE_PODS = (
    "Once you need neither the job nor its logs, `kubectl delete {kind} {job}` stops the pods "
    "that still run."
)
RESTARTED_ALONE = (
    "A rank that restarts alone can leave the others waiting for ever, so check that "
    "`trainwarden logs {job} -f` shows new steps."
)
_OF_DELETED_POD = (
    "Find out what deleted that pod, such as a drain or a preemption. Its log goes with it. "
    "Under restartPolicy OnFailure, {operator} replaces such a pod."
)


def of_lost_logs(job: Job) -> str:
    """For a job that has failed, and whose operator has deleted the pods that would show why."""
    outcome = job.ending.outcome if job.ending else None
    if outcome and outcome.deleted:
        return _OF_DELETED_POD
    changes = []
    # Both a batch Job and training-operator delete the pods that have used up their restarts.
    roles = (role for role in job.roles.values() if not role.is_mpi_worker)
    if any(role.restart_policy is not RestartPolicy.NEVER for role in roles):
        where = "" if job.kind.conventions.pods_are_editable else " in the runtime"
        changes.append(f"restartPolicy to Never{where}")
    if job.policy.clean_pod_policy is not CleanPodPolicy.NONE:
        changes.append("cleanPodPolicy to None")
    return sentences(
        "Some pods have been deleted with their logs, and the first error may be in those",
        f"To keep a failed pod, set {' and '.join(changes)}" * bool(changes),
        "`trainwarden wait` reads the error before that, if it runs while the job fails.",
    )


def known_only_to_us(job: Job) -> Iterator[str]:
    """What views cannot say of this job, and could if our controller ran it."""
    if job.status.holds(Phase.SUCCEEDED):
        yield "whether a rank was lost before the last exit"
    elif not (job.status.finished or job.status.holds(Phase.SUSPENDED)):
        yield "whether it hangs, and in which rank"
    yield "the restarts and errors of pods that are gone"
    if any(role.gpus for role in job.roles.values()):
        yield "the GPU time of those pods"
