"""Decides whether a job is over, and why."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import datetime

from controller.api import commands
from controller.api.failure_policy import Action
from controller.api.job import Job
from controller.api.outcome import HUNG
from controller.api.pod import Pod
from controller.api.reasons import Ending, Failure, RoleFailure
from controller.api.roles import Duty
from controller.api.state import Restart
from controller.api.status import Phase
from controller.api.text import count, enumerate_within_limit
from controller.api.timer import ImpatientTimer, Timer
from controller.api.times import LONG_AGO
from controller.diagnosis.added_containers import blame_for_exit
from controller.diagnosis.children import launcher_refusal
from controller.diagnosis.refusals import Severity
from controller.diagnosis.wording import describe, describe_pod, describe_root_cause, quote
from controller.kube.resources import BATCH_JOBS, PODS
from controller.lifecycle.failure_policy import ReplicaState
from controller.lifecycle.observation import Observation
from controller.lifecycle.replicas import Replicas, by_role, match_replicas, progress_of
from controller.lifecycle.restarts import servers
from controller.lifecycle.restarts.first_failure import in_order
from controller.lifecycle.restarts.recent import recent_first_incident
from controller.lifecycle.restarts.record import Update, update_state
from controller.lifecycle.restarts.startup import not_started
from controller.lifecycle.status.blocked import diagnose

# With this code our init container, like Kubeflow's, says that it used up its tries.
_GAVE_UP_EXIT_CODE = 1


def succeeded_before_suspension(seen: Observation) -> bool:
    """True if the job finished just before we began to delete its pods.

    A later exit 0 may answer our deletes, even in a job that is elastic or trusts such exits.
    """
    job, replicas = seen.job, match_replicas(seen)
    exits = [end.outcome for end in replicas.new_ends(ReplicaState.SUCCEEDED)]
    deleted = (end.outcome for end in replicas.ends if end.outcome.deleted)
    first = min(deleted, key=lambda each: each.seen_at or LONG_AGO, default=None)
    came_before = first is None or all(each.seen_before(first) for each in exits)
    if job.state.restarting or replicas.indexes_in(ReplicaState.MISSING) or not came_before:
        return False
    # The pods are about to go, so there is no time to read a log or to wait for a peer.
    containers = (commands.main_container(job, job.roles[each.role]) for each in exits[:1])
    if not job.recovery.trust_exit_zero and any(map(commands.has_unchecked_pipe, containers)):
        return False
    state = update_state(seen, replicas, Timer(seen.now)).state
    progress = progress_of(seen, replicas, state.succeeded)
    return not state.confirming and job.kind.has_succeeded(job, progress)


def role_failure(update: Update) -> Ending | None:
    """The failure of a role by its own rules or limits, which need not be the job's."""
    if not update.fatal:
        return update.over_limit
    outcome, verdict = update.fatal[0].outcome, update.fatal[0].verdict
    if not verdict.of_role:
        return None
    message = f"{describe(outcome)}. That matches rules[{verdict.rule}] of its podFailurePolicy"
    return Ending(Failure.REPLICA_FAILED, message, RoleFailure(outcome.role, outcome, verdict.rule))


def restart_instead(job: Job, ending: Ending | None, now: datetime) -> Restart | None:
    """The restart of the whole job that its policy grants after a role's failure."""
    action = _action_on(job, ending)
    is_left = job.state.job_restarts < job.policy.max_restarts
    if not (ending and ending.of_role) or action is Action.FAIL_JOB:
        return None
    if action is Action.COUNT and not is_left:
        return None
    outcome = ending.of_role.outcome
    cause = describe(outcome) if outcome else ending.message
    return Restart(now, cause, charged=action is Action.COUNT, outcome=outcome)


def failure(seen: Observation, replicas: Replicas, update: Update, timer: Timer) -> Ending | None:
    job = seen.job
    ending = (
        _replica_failure(job, replicas, update)
        or _out_of_restarts(job, role_failure(update))
        or _backoff_exceeded(job, update)
        or _launcher_gave_up(seen, update)
        or _start_timed_out(seen, replicas, update, timer)
    )
    first = recent_first_incident(update.state, seen.now)
    cause = update.state.root_cause
    is_told = (
        ending and cause and all(describe_root_cause(cause) in m for m in (first, ending.message))
    )
    if ending and first and first not in ending.message and not is_told:
        ending = replace(ending, message=f"{ending.message}. First, {first}")
    trouble = servers.recent_trouble(job, replicas, seen.now) if ending else None
    if ending and trouble and trouble[1] not in ending.message:
        ending = replace(ending, message=f"{ending.message}. Among the workers, {trouble[1]}")
    return (
        unfit_to_start(seen)
        or _master_unreachable(seen, replicas)
        or ending
        or _invalid_image(seen)
        or _deadline_exceeded(job, timer)
        or cancelled(job)
    )


def with_unread_logs(ending: Ending, pods: Sequence[str]) -> Ending:
    """A rule that matches a class of error might have decided otherwise with the log."""
    if not pods or ending.failure not in (Failure.REPLICA_FAILED, Failure.BACKOFF_LIMIT_EXCEEDED):
        return ending
    return replace(ending, message=f"{ending.message}. The log of {pods[0]} could not be read")


def cancelled(job: Job) -> Ending | None:
    if not job.is_cancelled:
        return None
    return Ending(Failure.CANCELLED, f"A user cancelled the job{_while_blocked(job)}")


def _while_blocked(job: Job) -> str:
    blocked = job.status.condition(Phase.BLOCKED)
    return f". It was blocked by {blocked.reason}: {blocked.message}" if blocked else ""


def unfit_to_start(seen: Observation) -> Ending | None:
    """Once there is work to lose, these faults block the job instead of failing it."""
    job, refusal = seen.job, seen.refusal
    relayed = launcher_refusal(seen.launcher, seen.launcher_pods, seen.warning)
    if job.faults and not job.lacks_referent:
        ending = Ending(Failure.INVALID_SPEC, enumerate_within_limit(job.faults))
    elif refusal and refusal.severity is Severity.PERMANENT:
        is_pod = refusal.resource in (PODS, BATCH_JOBS)
        ending = Ending(Failure.POD_REJECTED if is_pod else Failure.INVALID_SPEC, refusal.message)
    elif relayed and relayed[0] is Severity.PERMANENT:
        ending = Ending(Failure.POD_REJECTED, relayed[1].message)
    else:
        return None
    # Workers that only serve a launcher have done nothing until it runs.
    started = (pod for pod in seen.all_pods if pod.status.phase in ("Running", "Succeeded"))
    names = by_role(job, started)
    rules = (
        job.roles[name].rule if name in job.roles else job.kind.role_rule(name) for name in names
    )
    has_work = any(rule is None or rule.duty is not Duty.SERVER for rule in rules)
    return None if has_work or job.state.ran or job.status.holds(Phase.RUNNING) else ending


def _replica_failure(job: Job, replicas: Replicas, update: Update) -> Ending | None:
    ends = update.fatal
    over = (ReplicaState.SUCCEEDED, ReplicaState.ABANDONED)
    tasks = [each.state for each in replicas.all if each.role.rule.duty is Duty.TASK]
    if not ends and tasks and all(state in over for state in tasks) and not update.state.restarting:
        # Nothing is left that could make up for the replicas that the job did without.
        ends = in_order(replicas.new_ends(ReplicaState.ABANDONED))
    if not ends or ends[0].verdict.of_role:
        return None
    outcome = ends[0].outcome
    message = describe(outcome)
    if exit_ := outcome.exit:
        added = job.kind.added_containers(job.roles[outcome.role])
        message += blame_for_exit(added, exit_.container, exit_.reason)
    if len(ends) > 1:
        message += f" ({count(len(ends) - 1, 'more pod')} failed)"
    if (rule := ends[0].verdict.rule) is not None:
        message += f". That matches rules[{rule}] of the failure policy"
    return Ending(Failure.HUNG if outcome.reason == HUNG else Failure.REPLICA_FAILED, message)


def _action_on(job: Job, ending: Ending | None) -> Action:
    details = ending.of_role if ending else None
    if ending is None or details is None:
        return Action.FAIL_JOB
    return job.kind.on_role_failure(job, ending.failure, details)


def _out_of_restarts(job: Job, ending: Ending | None) -> Ending | None:
    """For a role's failure that restarts nothing."""
    limit = job.policy.max_restarts
    if not (ending and ending.of_role and limit) or _action_on(job, ending) is not Action.COUNT:
        return ending
    last = describe(ending.of_role.outcome) if ending.of_role.outcome else ending.message
    message = f"maxRestarts {limit} is used up. Last, {last}"
    return Ending(Failure.BACKOFF_LIMIT_EXCEEDED, message, ending.of_role)


def _backoff_exceeded(job: Job, update: Update) -> Ending | None:
    if job.backoff_limit is None or not update.exceeds(job.backoff_limit):
        return None
    message = f"backoffLimit {job.backoff_limit} is used up after {count(update.spent, 'failure')}"
    return Ending(Failure.BACKOFF_LIMIT_EXCEEDED, message + _last_charged(update.restarts))


def _launcher_gave_up(seen: Observation, update: Update) -> Ending | None:
    """A Job that gives up deletes its pod, and with it the restarts that we had yet to count.

    The Job charges disruptions too, so its verdict stands only if we know of none.
    """
    launcher, state = seen.launcher, update.state
    verdict = launcher.failure if launcher and not launcher.terminating else None
    if launcher is None or verdict is None or verdict.reason != Failure.BACKOFF_LIMIT_EXCEEDED:
        return None
    if state.handling.managed or state.restarting or state.disrupted_launcher:
        return None
    if not all(pod.ended for pod in seen.launcher_pods):
        return None
    message = f"Job {launcher.name} failed{quote(verdict.message)}"
    return Ending(Failure.BACKOFF_LIMIT_EXCEEDED, message + _last_charged(state.recent_restarts))


def _last_charged(restarts: Iterable[Restart]) -> str:
    charged = [restart for restart in restarts if restart.charged]
    return f". Last, {charged[-1].cause}" if charged else ""


def _master_unreachable(seen: Observation, replicas: Replicas) -> Ending | None:
    """A wait that began before the master ran proves nothing: the master was only late."""
    wait = seen.job.kind.master_wait(seen.job)
    master = seen.pods.get(wait.master_pod) if wait else None
    if wait is None or master is None or master.terminating:
        return None
    running = master.main_status(seen.job.kind.main_container).state.running
    if running is None or running.started_at is None:
        return None
    for pod in replicas.pods_in(ReplicaState.PENDING, ReplicaState.RETRY_FREE):
        for exit_ in (status.last_exit for status in wait.unfinished_in(pod)):
            if exit_ is None or exit_.exit_code != _GAVE_UP_EXIT_CODE or pod.status.reason:
                continue
            began = exit_.started_at
            if began is None or exit_.reason == "OOMKilled":
                continue
            if pod.cluster_time(began) > master.cluster_time(running.started_at):
                waited = int(((exit_.finished_at or began) - began).total_seconds())
                return Ending(
                    Failure.MASTER_UNREACHABLE,
                    f"{describe_pod(pod)} waited {waited} s for the address {master.name} to "
                    f"resolve while the master was running. {_why_unresolved(master)}",
                )
    return None


def _why_unresolved(master: Pod) -> str:
    if master.ready:
        return "The master is Ready, so check cluster DNS, dnsPolicy and network policies."
    return "The master is not Ready, and only a Ready pod gets a DNS record."


def _invalid_image(seen: Observation) -> Ending | None:
    for pod in () if seen.job.state.ran else seen.all_pods:
        for status in pod.all_statuses if pod.status.phase == "Pending" else ():
            waiting = status.state.waiting
            if waiting and waiting.reason == "InvalidImageName" and not pod.terminating:
                return Ending(
                    Failure.POD_REJECTED,
                    f"{describe_pod(pod)}: container {status.name} has the image "
                    f'"{status.image}" (InvalidImageName){quote(waiting.message)}',
                )
    return None


def _deadline_exceeded(job: Job, timer: Timer) -> Ending | None:
    deadline = job.deadline
    if deadline is None or job.policy.suspend or not timer.passed(deadline):
        return None
    message = f"The job ran past its activeDeadlineSeconds of {job.policy.active_deadline_seconds}"
    return Ending(Failure.DEADLINE_EXCEEDED, message + _while_blocked(job))


def _start_timed_out(
    seen: Observation, replicas: Replicas, update: Update, timer: Timer
) -> Ending | None:
    job = seen.job
    seconds, since = job.recovery.start_timeout, update.state.starting_since
    if seconds is None or since is None or job.policy.suspend or not timer.passed(since, seconds):
        return None
    late = not_started(replicas)
    message = f"Not every replica started within the start timeout of {seconds:g} s"
    if late:
        others = f" and {len(late) - 1} more" if len(late) > 1 else ""
        message += f": {late[0]}{others} had not started"
    # The timeout may be shorter than the wait before a Blocked condition is shown.
    cause = diagnose(seen, replicas, ImpatientTimer(seen.now)).cause
    if blocked := cause or job.status.condition(Phase.BLOCKED):
        message += f". It was blocked by {blocked.reason}: {blocked.message}"
    return Ending(Failure.START_TIMEOUT, message)
