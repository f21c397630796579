"""The advice that differs under another operator, which reads none of our annotations.

Each table takes precedence over its namesake in `views/advice.py`.
"""

from collections.abc import Iterator, Mapping

from controller.api.cause import Block, Hint
from controller.api.job import CleanPodPolicy, Job
from controller.api.roles import RestartPolicy
from controller.api.status import Phase

_AGAIN = "delete the job and submit it again"
# Those operators leave a pod as it is when its job is edited.
PHRASES = {"edit": f"Then {_AGAIN}."}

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
    "`kubectl delete {kind} {job}` stops the pods that still run, and deletes all its logs."
)
RESTARTED_ALONE = (
    "A rank that restarts alone can leave the others waiting for ever, so check that "
    "`trainwarden logs {job} -f` shows new steps."
)


def of_lost_logs(job: Job) -> str:
    """For a job that has failed, and whose operator has deleted the pods that would show why."""
    changes = []
    # Both a batch Job and training-operator delete the pods that have used up their restarts.
    roles = (role for role in job.roles.values() if not role.is_mpi_worker)
    if any(role.restart_policy is not RestartPolicy.NEVER for role in roles):
        changes.append("restartPolicy to Never")
    if job.policy.clean_pod_policy is not CleanPodPolicy.NONE:
        changes.append("cleanPodPolicy to None")
    how = f" To keep a failed pod, set {' and '.join(changes)}." if changes else ""
    return f"Some pods have been deleted with their logs, and the first error may be in those.{how}"


def known_only_to_us(job: Job) -> Iterator[str]:
    """What views cannot say of this job, and could if our controller ran it."""
    if job.status.holds(Phase.SUCCEEDED):
        yield "whether a rank was lost before the last exit"
    elif not (job.status.finished or job.status.holds(Phase.SUSPENDED)):
        yield "whether it hangs, and in which rank"
    yield "the restarts and errors of pods that are gone"
    if any(role.gpus for role in job.roles.values()):
        yield "the GPU time of those pods"
