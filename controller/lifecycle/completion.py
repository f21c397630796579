"""Decides whether a job is over, and why."""

from datetime import datetime

from msgspec.structs import replace

from controller.api import commands
from controller.api.cause import HUNG, Cause, Ending, Failure, Hint, Incident
from controller.api.failure_policy import Action
from controller.api.job import Job
from controller.api.roles import RoleType
from controller.api.state import StopReason
from controller.api.status import Phase
from controller.api.text import enumerate_within_limit, name_some, sentences
from controller.api.times import LONG_AGO, ImpatientTimer, Timer, parse_time
from controller.diagnosis.added_containers import blame_for_exit
from controller.diagnosis.refusals import Severity, launcher_refusal
from controller.diagnosis.wording import describe_pod, quote
from controller.kube.resources import BATCH_JOBS, PODS
from controller.lifecycle import early_launcher, retries
from controller.lifecycle.attempts import Stop, recent_first_incident
from controller.lifecycle.failure_policy import ReplicaState
from controller.lifecycle.replicas import Blame, Replicas, indexes_of, match_replicas
from controller.lifecycle.restarts.judgement import in_order
from controller.lifecycle.restarts.record import Update, update_state, worker_trouble
from controller.lifecycle.snapshot import Snapshot
from controller.lifecycle.status.blocked import diagnose

# With this code our init container, like Kubeflow's, says that it used up its tries.
_GAVE_UP_EXIT_CODE = 1


def succeeded_before_suspension(snapshot: Snapshot) -> bool:
    """True if the job finished just before we began to delete its pods.

    A later exit 0 may answer our deletes, even in a job that is elastic or trusts such exits.
    """
    job, replicas = snapshot.job, match_replicas(snapshot, Blame())
    exits = [end.outcome for end in replicas.new_ends(ReplicaState.SUCCEEDED)]
    deleted = (end.outcome for end in replicas.ends if end.outcome.deleted)
    first = min(deleted, key=lambda each: each.seen_at or LONG_AGO, default=None)
    came_before = first is None or all(each.seen_before(first) for each in exits)
    if job.state.restarting or replicas.indexes_in(ReplicaState.MISSING) or not came_before:
        return False
    if _was_signalled(job):
        return False
    # The pods are about to go, so there is no time to read a log or to wait for a peer.
    containers = (commands.main_container(job, job.roles[each.role]) for each in exits[:1])
    if not job.recovery.trust_exit_zero and any(map(commands.has_unchecked_pipe, containers)):
        return False
    state = update_state(replace(snapshot, timer=Timer(snapshot.now)), replicas, job.state).state
    indexes = indexes_of(snapshot, replicas, state)
    return not state.confirming and job.kind.has_succeeded(job, indexes)


def _was_signalled(job: Job) -> bool:
    """True if this suspension has sent the script its signal, on which it may exit with 0."""
    save, since = job.state.lifetime.latest_save, parse_time(job.status.since(Phase.SUSPENDED))
    if save is None or not (save.before_stop and job.state.run.handling.save_signal):
        return False
    # The save is stored before the status, which may take several tries. So only its end tells.
    return save.ended_at is None or save.ended_at >= (since or LONG_AGO)


def role_failure(update: Update, now: datetime) -> Ending | None:
    """The failure of a role by its own rules or limits, which need not be the job's."""
    if not update.fatal:
        return update.over_limit
    outcome, action = update.fatal[0].outcome, update.fatal[0].action
    if not action.of_role:
        return None
    last = Incident(outcome, action.matched_rule, now)
    return Ending(Failure.REPLICA_FAILED, last=last, role=outcome.role, rule=action.rule)


def restart_instead(job: Job, of_role: Ending) -> Stop | None:
    """The restart of the whole job that its policy grants after a role's failure."""
    action = job.kind.on_role_failure(job, of_role)
    is_used_up = job.state.lifetime.job_restarts >= job.policy.max_restarts
    if action is Action.FAIL_JOB or (action is Action.COUNT and is_used_up):
        return None
    return Stop(StopReason.ROLE_FAILURE, _incident_of(of_role), action is Action.COUNT)


def failure(snapshot: Snapshot, replicas: Replicas, update: Update) -> Ending | None:
    job, now = snapshot.job, snapshot.now
    ending = (
        _replica_failure(job, replicas, update, now)
        or _out_of_restarts(job, role_failure(update, now))
        or update.out_of_retries
        or _start_timed_out(snapshot, replicas, update)
    )
    if ending:
        first = None if ending.abandoned else recent_first_incident(update.state, now)
        of_worker = worker_trouble(job, replicas, update.old, now)
        of_worker = of_worker or early_launcher.stuck_worker(snapshot, replicas, ending.outcome)
        ending = replace(ending, first=first, of_worker=of_worker)
    return (
        unfit_to_start(snapshot)
        or _master_unreachable(snapshot, replicas)
        or ending
        or _invalid_image(snapshot)
    )


def while_blocked(job: Job, ending: Ending, cause: Cause | None = None) -> Ending:
    """Adds what the job was blocked by: `cause`, or else what its status shows."""
    blocked, hint = cause or job.status.condition(Phase.BLOCKED), cause.hint if cause else job.hint
    if blocked is None:
        return ending
    summary = f"{ending.summary}. It was blocked by {blocked.reason}: {blocked.message}"
    return replace(ending, summary=summary, hint=hint if hint is Hint.ADDED_CONTAINER else None)


def unfit_to_start(snapshot: Snapshot) -> Ending | None:
    """Once there is work to lose, these faults block the job instead of failing it."""
    job, facts, refusal = snapshot.job, snapshot.facts, snapshot.facts.refusal
    relayed = launcher_refusal(facts.launcher, facts.launcher_pods, facts.warning)
    if job.faults and not job.lacks_reference:
        ending = Ending(Failure.INVALID_SPEC, enumerate_within_limit(job.faults))
    elif refusal and refusal.severity is Severity.PERMANENT:
        is_pod = refusal.resource in (PODS, BATCH_JOBS)
        reason = Failure.POD_REJECTED if is_pod else Failure.INVALID_SPEC
        ending = Ending(reason, refusal.message, refusal.hint)
    elif relayed and relayed[0] is Severity.PERMANENT:
        ending = Ending(Failure.POD_REJECTED, relayed[1].message)
    else:
        return None
    # Workers that only serve a launcher have done nothing until it runs.
    started = (p for p in snapshot.all_pods if p.role_name and p.phase in ("Running", "Succeeded"))
    rules = (pod.role.rule if pod.role else job.kind.role_rule(pod.role_name) for pod in started)
    has_work = any(rule is None or rule.type is not RoleType.MPI_WORKER for rule in rules)
    return None if has_work or job.state.lifetime.ran or job.status.holds(Phase.RUNNING) else ending


def _replica_failure(job: Job, replicas: Replicas, update: Update, now: datetime) -> Ending | None:
    ends = update.fatal
    over = (ReplicaState.SUCCEEDED, ReplicaState.ABANDONED)
    tasks = [each.state for each in replicas.all if each.role.rule.type is RoleType.TASK]
    is_open = ends or update.abandoned or update.state.restarting
    if not is_open and tasks and all(state in over for state in tasks):
        # Nothing is left that could make up for the replicas that the job did without.
        ends = in_order(replicas.new_ends(ReplicaState.ABANDONED))
    if not ends or ends[0].action.of_role:
        return None
    outcome, blame = ends[0].outcome, ""
    if exit_ := outcome.exit:
        added = job.kind.added_containers(job.roles[outcome.role])
        blame = blame_for_exit(added, exit_.container, exit_.reason)
    why = ends[0].action.why_final
    note = sentences(blame, retries.describe(why, outcome) if why else ends[0].action.matched_rule)
    return Ending(
        Failure.HUNG if outcome.reason == HUNG else Failure.REPLICA_FAILED,
        hint=Hint.ADDED_CONTAINER if blame else why,
        last=Incident(outcome, note, now, others=len(ends) - 1),
    )


def _incident_of(of_role: Ending) -> Incident:
    outcome, at = of_role.outcome, of_role.last.at if of_role.last else None
    return Incident(outcome, "" if outcome else of_role.summary, at)


def _out_of_restarts(job: Job, of_role: Ending | None) -> Ending | None:
    """For a role's failure that restarts nothing."""
    limit = job.policy.max_restarts
    if not (of_role and limit) or job.kind.on_role_failure(job, of_role) is not Action.COUNT:
        return of_role
    summary, last = f"maxRestarts {limit} is used up", _incident_of(of_role)
    return Ending(Failure.BACKOFF_LIMIT_EXCEEDED, summary, last=last, role=of_role.role)


def _master_unreachable(snapshot: Snapshot, replicas: Replicas) -> Ending | None:
    """A wait that began before the master ran proves nothing: the master was only late."""
    wait = snapshot.job.kind.master_wait(snapshot.job)
    master = snapshot.pods.get(wait.master_pod) if wait else None
    running = master.main.state.running if master and not master.terminating else None
    if not (wait and master and running and running.started_at):
        return None
    why = "The master is not Ready, and only a Ready pod gets a DNS record."
    if master.ready:
        why = "The master is Ready, so check cluster DNS, dnsPolicy and network policies."
    for pod in replicas.pods_in(ReplicaState.PENDING, ReplicaState.RETRY_FREE):
        for exit_ in filter(None, (status.last_exit for status in wait.unfinished_in(pod))):
            began, is_killed = exit_.started_at, pod.reason or exit_.reason == "OOMKilled"
            if began is None or is_killed or exit_.exit_code != _GAVE_UP_EXIT_CODE:
                continue
            if pod.cluster_time(began) > master.cluster_time(running.started_at):
                waited = int(((exit_.finished_at or began) - began).total_seconds())
                return Ending(
                    Failure.MASTER_UNREACHABLE,
                    f"{describe_pod(pod)} waited {waited} s for the address {master.name} to "
                    f"resolve while the master was running. {why}",
                )
    return None


def _invalid_image(snapshot: Snapshot) -> Ending | None:
    for pod in () if snapshot.job.state.lifetime.ran else snapshot.all_pods:
        for status in pod.all_statuses if pod.status.phase == "Pending" else ():
            waiting = status.state.waiting
            if waiting and waiting.reason == "InvalidImageName" and not pod.terminating:
                return Ending(
                    Failure.POD_REJECTED,
                    f"{describe_pod(pod)}: container {status.name} has the image "
                    f'"{status.image}" (InvalidImageName){quote(waiting.message)}',
                )
    return None


def _start_timed_out(snapshot: Snapshot, replicas: Replicas, update: Update) -> Ending | None:
    job = snapshot.job
    seconds, since = job.recovery.start_timeout, update.state.run.starting_since
    if (
        seconds is None
        or since is None
        or job.policy.suspend
        or not snapshot.timer.passed(since, seconds)
    ):
        return None
    summary = f"Not every replica started within the start timeout of {seconds:g} s"
    if late := replicas.not_started:
        summary += f": {name_some(late, 1)} had not started"
    # The timeout may be shorter than the wait before a Blocked condition is shown.
    impatient = replace(snapshot, timer=ImpatientTimer(snapshot.now))
    cause, _ = diagnose(impatient, replicas, update.old)
    return while_blocked(job, Ending(Failure.START_TIMEOUT, summary), cause)
