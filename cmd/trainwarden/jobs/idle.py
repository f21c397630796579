"""Finds the jobs that hold GPUs and do nothing with them. No I/O."""

from collections.abc import Iterable
from datetime import datetime

import msgspec

from controller.api.history import History, RunState
from controller.api.job import Job
from controller.api.times import after

# Every job is in these for a while.
_PASSING = (RunState.STARTING, RunState.RESTARTING, RunState.SUSPENDED)
_PASSING_SECONDS = 60


class Idle(msgspec.Struct, frozen=True, rename="camel"):
    namespace: str
    name: str
    kind: str
    gpus: int
    since: datetime
    state: str
    cause: str
    why: str


def idle_among(jobs: Iterable[tuple[Job, History]], now: datetime) -> list[Idle]:
    """Those that hold the most come first."""
    found = []
    for job, history in jobs:
        period, gpus = history.periods[-1], history.gpu_time.held
        is_passing = period.state in _PASSING and now < after(period.at, _PASSING_SECONDS)
        if gpus and period.idle_cause and not is_passing:
            what = period.state.value, period.idle_cause, _why(job, history)
            found.append(Idle(job.namespace, job.name, job.kind.name, gpus, period.at, *what))
    return sorted(found, key=lambda each: -each.gpus)


def _why(job: Job, history: History) -> str:
    period = history.periods[-1]
    if period.state is RunState.ENDED:
        pods = "pods still run" if job.leaves_pods_running else "pods are being stopped"
        return f"{job.status.phase}, but its {pods}"
    if period.state is RunState.QUEUED and not job.policy.suspend:
        wanted = sum(role.gpus * role.replicas for role in job.roles.values())
        return f"Has {history.gpu_time.held} of {wanted} GPUs, and the rest is {period.reason}"
    return ": ".join(filter(None, (period.reason or period.state.value, period.note)))
