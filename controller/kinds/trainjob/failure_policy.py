"""A JobSet's `failurePolicy`: what the failure of one of its Jobs means for the whole."""

from controller.api.cause import Ending, Failure
from controller.api.failure_policy import Action
from controller.api.job import Job
from controller.api.recovery import compile_pattern
from controller.kinds.trainjob.jobset import JobSet

_ACTIONS = {
    "FailJobSet": Action.FAIL_JOB,
    "RestartJobSet": Action.COUNT,
    "RestartJobSetAndIgnoreMaxRestarts": Action.IGNORE,
}


def action_on(job: Job, jobset: JobSet, ending: Ending) -> Action:
    policy = jobset.spec.get("failurePolicy")
    if policy is None:
        return Action.FAIL_JOB
    name = job.roles[ending.role].group
    reason, message = _as_a_job_says(job, ending)
    for rule in policy["rules"]:
        patterns = rule["onJobFailureMessagePatterns"]
        if (
            name in (rule["targetReplicatedJobs"] or [name])
            and reason in (rule["onJobFailureReasons"] or [reason])
            and (not patterns or any(compile_pattern(each).search(message) for each in patterns))
        ):
            return _ACTIONS[rule["action"]]
    return Action.COUNT


def restarts_as_a_gang(jobset: JobSet) -> bool:
    """True if the first failure of a trainer's pod is meant to restart all pods."""
    policy, trainer = jobset.spec.get("failurePolicy", {}), jobset.trainer
    may_restart = policy.get("maxRestarts") or policy.get("rules")
    return bool(may_restart and trainer and trainer.job_spec["backoffLimit"] == 0)


def _as_a_job_says(job: Job, ending: Ending) -> tuple[str, str]:
    """The reason and message of a batch Job's Failed condition, which the rules match on."""
    outcome = ending.outcome
    if ending.failure is Failure.DEADLINE_EXCEEDED:
        return "DeadlineExceeded", "Job was active longer than specified deadline"
    if outcome is None or ending.rule is None:
        return "BackoffLimitExceeded", "Job has reached the specified backoff limit"
    pod, rule = f"{job.namespace}/{outcome.pod}", f"matching FailJob rule at index {ending.rule}"
    if outcome.disruption or outcome.exit is None:
        return "PodFailurePolicy", f"Pod {pod} has condition DisruptionTarget {rule}"
    container, code = outcome.exit.container, outcome.exit.code
    return (
        "PodFailurePolicy",
        f"Container {container} for pod {pod} failed with exit code {code} {rule}",
    )
