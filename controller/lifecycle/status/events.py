"""The events for a pass's news. Each is recorded once, after the news is stored."""

from collections.abc import Iterator

from controller.agent.injection import NOT_ADDED
from controller.api.cause import Block, Outcome, Remark
from controller.api.devices import claims_of
from controller.api.job import Job
from controller.api.status import Condition, JobStatus, Phase
from controller.api.text import name_some
from controller.diagnosis.gangs import outside_gang
from controller.kube.resources import KAI_POD_GROUPS
from controller.lifecycle.children.outdated import outdated_pods
from controller.lifecycle.plan import JobEvent
from controller.lifecycle.snapshot import Snapshot


def of_exits(outcomes: list[Outcome]) -> list[JobEvent]:
    exits = ((e.pod, e.main_exit.code) for e in outcomes if e.main_exit and not e.deleted)
    messages = (f"Pod {pod} exited with code {code}" for pod, code in exits)
    return [JobEvent("Normal", "ExitedWithCode", message) for message in messages]


def of_remark(remark: Remark) -> JobEvent:
    return JobEvent("Warning", remark.reason, remark.message)


def of_missing_agent(snapshot: Snapshot) -> list[JobEvent]:
    job, facts = snapshot.job, snapshot.facts
    is_new_lack = job.state.run.lacks_agent and not facts.job.state.run.lacks_agent
    if is_new_lack and facts.refusal and not job.state.restarting:
        why = facts.refusal.message
    elif job.recovery.handling.agent and not (
        facts.may_add_agent or job.status.holds(Phase.CREATED)
    ):
        why = "the controller was started with --no-read-logs, so no hang is detected"
    else:
        return []
    return [JobEvent("Warning", NOT_ADDED, f"The job runs without the agent: {why}")]


def of_broken_gang(snapshot: Snapshot) -> list[JobEvent]:
    """Only as the job starts to run, by when the scheduler has grouped its pods."""
    job = snapshot.job
    if job.pod_group_resource != KAI_POD_GROUPS or job.status.holds(Phase.RUNNING):
        return []
    roles = (role for role in job.roles.values() if not role.rule.auxiliary)
    names = (name for role in roles for name in job.pod_names(role.name))
    # A pod that another scheduler runs has no PodGroup of KAI's at all.
    found = (snapshot.pods[name] for name in names if name in snapshot.pods)
    grouped = [pod for pod in found if pod.metadata.annotations.kai_pod_group]
    outside = outside_gang(job, grouped)
    if not (outside and any(pod.status.phase == "Running" for pod in grouped)):
        return []
    why = f"KAI scheduled {name_some(outside)} outside PodGroup {job.name}"
    return [
        JobEvent("Warning", "GangNotFormed", f"{why}. A TrainJob's gang needs KAI 0.15 or later")
    ]


def of_dropped_claims(snapshot: Snapshot) -> list[JobEvent]:
    """Only as the job starts to run. An API server without DRA drops the field and says nothing."""
    pods = () if snapshot.job.status.holds(Phase.RUNNING) else snapshot.all_pods
    for pod in (pod for pod in pods if pod.phase == "Running" and not pod.spec.resource_claims):
        if pod.role and claims_of(pod.role.pod_spec) and not any(outdated_pods(snapshot, [pod])):
            why = "the cluster dropped its resourceClaims, as one without DRA does"
            message = f"Pod {pod.name} runs without the devices that it claims: {why}"
            return [JobEvent("Warning", "ClaimsDropped", message)]
    return []


def changed_conditions(old: JobStatus, new: JobStatus) -> list[Condition]:
    """The conditions with a new status or reason, and Restarting for each new cause too."""

    def gist(entry: Condition) -> tuple[str, ...]:
        detail = entry.message if entry.type == Phase.RESTARTING else ""
        return entry.type, entry.status, entry.reason, detail

    before = set(map(gist, old.conditions))
    return [entry for entry in new.conditions if gist(entry) not in before]


def announce(job: Job, changed: list[Condition]) -> Iterator[JobEvent]:
    """Uses the reasons that the kind's own operator uses, since alerts match on them."""
    mirrors = job.kind.conventions.events_mirror_conditions
    for entry in changed:
        if entry.status != "True":
            if entry.reason.endswith("Resumed"):
                yield JobEvent("Normal", entry.reason, entry.message)
        elif entry.type == Phase.FAILED and not mirrors:
            message = f"{entry.reason}: {entry.message}"
            yield JobEvent("Warning", f"{job.kind.name}Failed", message)
        elif entry.type in (Phase.FAILED, Phase.BLOCKED, Phase.RESTARTING):
            yield JobEvent("Warning", entry.reason, entry.message)
        elif mirrors or entry.type not in (Phase.CREATED, Phase.RUNNING):
            yield JobEvent("Normal", entry.reason, entry.message)
        if entry.type == Phase.CREATED:
            yield from _of_spec(job)


def after_wait(job: Job, new: JobStatus) -> Iterator[JobEvent]:
    """A job has no warnings until its runtime exists, so one that came first gets them late."""

    def waits(status: JobStatus) -> bool:
        blocked = status.condition(Phase.BLOCKED) if status.holds(Phase.BLOCKED) else None
        return blocked is not None and blocked.reason == Block.MISSING_DEPENDENCY

    if waits(job.status) and not waits(new):
        yield from _of_spec(job)


def _of_spec(job: Job) -> Iterator[JobEvent]:
    return (JobEvent("Warning", each.reason, str(each)) for each in job.kind.warnings(job))
