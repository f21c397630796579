"""Says where a job that asks for the agent, or for restarts in place, will not get them."""

from collections.abc import Iterator

from controller.agent.injection import why_left_out, why_not_kept
from controller.api import labels
from controller.api.job import Job
from controller.api.schema import SpecWarning

NOT_ADDED = "AgentNotAdded"

_FROZEN_ATTEMPT = "$(TRAINWARDEN_ATTEMPT)"


def of_agent(job: Job) -> Iterator[SpecWarning]:
    """The job has no faults."""
    handling = job.recovery.handling
    # As a default it is meant for those jobs that can use it.
    if not handling.keeps_pods and handling.in_place and _is_asked(job, labels.RESTART_IN_PLACE):
        problem = f'has no effect without {labels.AGENT}: "true" and {labels.RESTART_SCOPE}: job'
        yield SpecWarning(f"metadata.annotations[{labels.RESTART_IN_PLACE}]", problem)
    for role in job.roles.values() if handling.agent else ():
        if role.rule.auxiliary or not role.replicas:
            continue
        pod = job.kind.pod(job, role, 0)
        if why := why_left_out(job, pod):
            yield SpecWarning(role.path, f"runs without the agent: {why}", NOT_ADDED)
        elif not handling.keeps_pods or role.rule.launches:
            continue
        elif why := why_not_kept(job, role, pod):
            yield SpecWarning(role.path, f"has its pods replaced in a restart: {why}")
        elif _FROZEN_ATTEMPT in str(pod["spec"]["containers"]):
            problem = f"uses {_FROZEN_ATTEMPT}, which a restart in place does not change"
            yield SpecWarning(role.path, f"{problem}; have the program read the variable")


def _is_asked(job: Job, annotation: str) -> bool:
    return annotation in job.metadata.annotations
