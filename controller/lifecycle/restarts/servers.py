"""A launcher's ranks run inside its workers, so its failure is often an effect of one of theirs."""

from collections.abc import Iterator
from datetime import datetime

from controller.api.job import Job
from controller.api.roles import Duty
from controller.api.times import after
from controller.diagnosis.wording import describe
from controller.lifecycle.outcome import outcome_of_restart
from controller.lifecycle.replicas import Replicas
from controller.lifecycle.restarts.recent import QUIET_SECONDS


def recent_trouble(job: Job, replicas: Replicas, now: datetime) -> tuple[datetime, str] | None:
    """When and how a worker first crashed or was lost, since the last quiet spell."""
    servers = {name for name, role in job.roles.items() if role.rule.duty is Duty.SERVER}
    found = _troubles(job, replicas, servers, now) if servers else ()
    return min((each for each in found if now < after(each[0], QUIET_SECONDS - 1)), default=None)


def _troubles(
    job: Job, replicas: Replicas, servers: set[str], now: datetime
) -> Iterator[tuple[datetime, str]]:
    main = job.kind.main_container
    for restart in job.state.recent_restarts:
        if restart.outcome and restart.outcome.role in servers:
            yield restart.time, describe(restart.outcome)
    for end in () if job.state.restarting else replicas.ends:
        if end.outcome.role in servers and not end.recorded:
            exit_ = end.pod.main_status(main).last_exit if end.pod else None
            at = end.pod.time_of(exit_) if end.pod and exit_ else None
            yield at or end.outcome.seen_at or now, describe(end.outcome)
    for replica in replicas.all:
        pod = replica.pod if replica.role.name in servers else None
        if pod and (exit_ := pod.main_status(main).last_state.terminated):
            outcome = outcome_of_restart(pod, replica.role.name, replica.index, main)
            yield pod.time_of(exit_) or now, describe(outcome)
