"""Warns of roles that run without the agent, that may lose it, or that cannot restart in place."""

import re
from collections.abc import Iterator

from controller.agent.injection import NOT_ADDED, main_container, why_left_out, why_not_kept
from controller.agent.saving import own_pre_stop
from controller.api import commands, labels
from controller.api.job import Job
from controller.api.roles import Role
from controller.api.schema import Json, SpecWarning

MAY_NOT_LOAD = "AgentMayNotLoad"

_FROZEN_ATTEMPT = "$(TRAINWARDEN_ATTEMPT)"
_ASSIGNMENT = re.compile(r"(?<![\w{])PYTHONPATH=((?:\$\([^()]{0,200}\)|[^\s;&|]){0,2000})")
# `${PYTHONPATH:-/src}` does not keep the agent, since run.sh leaves that variable unset for it.
_OLD_VALUE = re.compile(r"\$PYTHONPATH\b|\$\{PYTHONPATH(?!:[-=][^}])")
_REMOVAL = re.compile(r"(?:\bunset|\s-u|\s--unset)[ =]+(?:\w{1,100} +){0,20}PYTHONPATH\b(?!=)")
_EMPTY_ENVIRONMENT = re.compile(r"\benv +(?:-i?|--ignore-environment) ")
# The options before it take no value, but for -W and -X.
_PYTHON_OPTION = re.compile(
    r"\bpython[\d.]{0,5}(?: +-(?:[WX] *\S{1,100}|[bBdiOPqsuvx]{1,9})){0,9}"
    r" +-[bBdiOPqsuvx]{0,9}([EIS])"
)


def of_agent(job: Job) -> Iterator[SpecWarning]:
    """The job has no faults."""
    handling = job.recovery.handling
    # As a default it is meant for those jobs that can use it.
    if not handling.keeps_pods and handling.in_place and _is_asked(job, labels.RESTART_IN_PLACE):
        problem = f'has no effect without {labels.AGENT}: "true" and {labels.RESTART_SCOPE}: job'
        yield SpecWarning(f"metadata.annotations[{labels.RESTART_IN_PLACE}]", problem)
    for role in job.roles.values() if handling.agent else ():
        if role.replicas and not role.rule.auxiliary:
            yield from _of_role(job, role, job.kind.pod(job, role, 0))


def _loss(job: Job) -> str:
    """What a job with a `hang-timeout` loses with the agent. Empty for any other job."""
    if job.recovery.hang_timeout_is_auto:
        return ". Without the agent, no hang is ended and nothing is saved or resumed for the job"
    if not job.recovery.hang_timeout:
        return ""
    return (
        ". Without the agent, which watches the ranks' progress, hang-timeout ends a silent job "
        "only if it prints its steps as whole lines, because the container runtime can hold back "
        "a progress bar"
    )


def _of_role(job: Job, role: Role, pod: Json) -> Iterator[SpecWarning]:
    if why := why_left_out(job, pod):
        # A launcher's ranks run in the workers, so the timeout does not need its agent.
        if not role.rule.launches:
            problem = f"runs without trainwarden's agent: {why}{_loss(job)}"
            yield SpecWarning(role.path, problem, NOT_ADDED)
        elif _is_asked(job, labels.AGENT):
            yield SpecWarning(role.path, f"runs without trainwarden's agent: {why}", NOT_ADDED)
        return
    if why := _why_it_may_not_load(main_container(job, pod)):
        problem = f"may lose trainwarden's agent: {why}{_loss(job)}"
        yield SpecWarning(role.path, problem, MAY_NOT_LOAD)
    if job.recovery.handling.saves_before_stop and own_pre_stop(main_container(job, pod)) is None:
        problem = "cannot save when its pod is drained or preempted, because its preStop hook"
        yield SpecWarning(role.path, f"{problem} leaves no room for ours. Make it an exec hook")
    if not job.recovery.handling.keeps_pods or role.rule.launches:
        return
    if why := why_not_kept(job, role, pod):
        yield SpecWarning(role.path, f"has its pods replaced in a restart: {why}")
    elif _FROZEN_ATTEMPT in str(pod["spec"]["containers"]):
        problem = f"uses {_FROZEN_ATTEMPT}, which a restart in place does not change"
        yield SpecWarning(role.path, f"{problem}; have the program read the variable")


def _why_it_may_not_load(container: Json) -> str:
    """The reason and its remedy. Empty if the command shows none."""
    text = " ".join(commands.words_of(container))
    if option := _PYTHON_OPTION.search(text):
        return f"its command has python -{option[1]}, which skips the agent. Remove that option"
    if _EMPTY_ENVIRONMENT.search(text):
        return "its command has env -i, which removes the agent's variables. Remove that option"
    is_replaced = any(not _OLD_VALUE.search(value) for value in _ASSIGNMENT.findall(text))
    if is_replaced or _REMOVAL.search(text):
        return (
            "its command replaces PYTHONPATH, and a Python in a virtual environment then skips the "
            "agent. Set PYTHONPATH in the container's `env` instead"
        )
    return ""


def _is_asked(job: Job, annotation: str) -> bool:
    return annotation in job.metadata.annotations
