"""The state machine: under way, suspended, finished.

The status alone says which of the three a job is in. A pass that moves the job to another writes
the status and touches no child; the next pass acts on it. So an ending is stored before anything
is deleted, and after a crash the status says what the pods in sight are. An ending that cannot be
shown yet is stored in the state, and counts as the status here.
"""

from dataclasses import replace as evolve

from msgspec.structs import replace

from controller.api.children import Progress
from controller.api.reasons import Cause
from controller.api.recovery import Scope
from controller.api.state import JobState, Restart
from controller.api.status import JobStatus, Phase
from controller.api.timer import Timer
from controller.api.times import format_time, parse_time
from controller.lifecycle import agent, attempts, bad_nodes, completion
from controller.lifecycle.children import (
    barrier,
    cleanup,
    converge,
    gang,
    launcher,
    outdated,
    quota,
    stopping,
)
from controller.lifecycle.gated_pods import by_attempt
from controller.lifecycle.history import record as history
from controller.lifecycle.logs import hangs, hidden_failures, root_causes
from controller.lifecycle.logs.progress import Headway, headway_of
from controller.lifecycle.observation import Observation
from controller.lifecycle.order import without_finished_roles
from controller.lifecycle.plan import Plan
from controller.lifecycle.preparation import prepared, with_state
from controller.lifecycle.replicas import Replicas, match_replicas, progress_of
from controller.lifecycle.restarts import confirmation, rejoin
from controller.lifecycle.restarts.record import (
    Update,
    update_state,
    with_job_restart,
    with_ranks_restarted,
    with_requested_restart,
    with_role_restart,
)
from controller.lifecycle.restarts.startup import is_training
from controller.lifecycle.status import counts, events, fitting, held_ending, leftovers, transitions
from controller.lifecycle.status.blocked import diagnose
from controller.lifecycle.status.suspension import why_suspended


def is_ours_to_run(seen: Observation) -> bool:
    # A job that runs elsewhere has no children here. If it does, `managedBy` was changed in
    # mid-run, and they must not be abandoned.
    policy = seen.job.policy
    elsewhere = (policy.runs_elsewhere or policy.taken_by) and not any(seen.children.values())
    return not elsewhere and seen.job.metadata.deletion_timestamp is None


def decide(seen: Observation) -> Plan:
    timer = Timer(seen.now)
    plan = _plan(evolve(seen, job=seen.job.as_decided()), timer)
    held_ending.hold_back(seen, plan, timer)
    plan.wake_at = timer.wake_at
    return plan


def _plan(seen: Observation, timer: Timer) -> Plan:
    old, findings, as_it_is = seen.job, None, seen
    seen = by_attempt(seen)
    if old.status.finished:
        ended_at = parse_time(old.status.completion_time) or seen.now
        findings = root_causes.examine_after_the_end(seen, ended_at, timer)
        plan = _finished(findings.seen, timer)
    elif old.status.holds(Phase.SUSPENDED):
        plan = _suspended(without_finished_roles(seen), timer)
    else:
        seen_now = prepared(seen, timer)
        hidden = hidden_failures.find(seen_now, timer)
        findings = root_causes.examine(evolve(seen_now, hidden_failures=hidden.pods))
        plan = _wait_for_logs(findings.seen) if hidden.must_wait else _under_way(findings, timer)
        plan.log_requests += hidden.requests
        plan.blocked_by = hidden.blocked_by
    if _stage(plan.status) == _stage(old.status):
        plan.steps.changes += stopping.last_resorts(as_it_is, plan.steps, timer)
    if findings:
        plan.log_requests = list(
            dict.fromkeys((*findings.investigation.requests, *plan.log_requests))
        )
        plan.follows_departures = findings.is_open
        plan.kept_log = findings.log_to_keep(old.state, plan.state) or plan.kept_log
    plan.demand = plan.demand or quota.holding(seen)
    fitting.fit_to_api(seen, plan, timer)
    history.follow(as_it_is, plan)
    if plan.state.defaults is None and plan.state != old.state and not old.status.finished:
        # Store empty defaults, so that a default added later cannot end this job.
        plan.state = replace(plan.state, defaults={})
    return plan


def _wait_for_logs(seen: Observation) -> Plan:
    return Plan(seen.job.state, status=seen.job.status, waits_for_logs=True)


def _under_way(findings: root_causes.Findings, timer: Timer) -> Plan:
    """Judges what the pods have done, and ends the job if that is due."""
    seen, job = findings.seen, findings.seen.job
    replicas = outdated.with_edits_applied(seen, match_replicas(seen))
    replicas = outdated.without(replicas, bad_nodes.misplaced(seen, replicas))
    headway = headway_of(seen, replicas)
    update = update_state(seen, replicas, timer, headway.hang)
    failures = update.new_failures(job.state)
    state = hangs.with_longest_silence(seen, findings.stored_in(update.state, failures))
    update = evolve(update, state=state)
    # Argo and Kubeflow Pipelines take the count of succeeded replicas for the job's success.
    progress = progress_of(seen, replicas, confirmation.withheld(state.succeeded, state.confirming))
    status = replace(job.status, replica_statuses=counts.under_way(seen, replicas, progress))
    notices = events.of_exits(update.judged)

    of_role = completion.role_failure(update)
    if not (job.state.restarting or of_role or state.confirming) and job.kind.has_succeeded(
        job, progress
    ):
        if not update.replacements and launcher.is_about_to_complete(seen, timer):
            return Plan(state, status=job.status)
        remarks = leftovers.at_success(job, replicas)
        status = transitions.succeed(seen, status, remarks)
        return Plan(job.state, notices=notices + remarks, status=status)
    if any(f.failed_exits and not f.interrupted for f in failures) and (
        findings.investigation.is_worth_waiting_for(seen, timer)
    ):
        return _wait_for_logs(seen)
    if restart := completion.restart_instead(job, of_role, seen.now):
        update = with_role_restart(update, job.state, restart)
    success = update.state.confirming
    is_prompt = success and not (
        failures or timer.passed(success.since, confirmation.PROMPT_SECONDS)
    )
    ending = None if is_prompt else completion.failure(seen, replicas, update, timer)
    is_interrupted = job.policy.suspend or job.restart_request not in ("", state.restart_request)
    if ending:
        ending = completion.with_unread_logs(
            ending, findings.investigation.unreadable if failures else ()
        )
        # If only the launcher Job reports the failure, list the pods first: our cache may be stale.
        is_unconfirmed = launcher.has_ended(seen) and not update.judged
        # Only the cause is stored: if the status were then lost, the failure must be judged again.
        state = findings.stored_in(job.state, failures)
        plan = Plan(state, is_unconfirmed, notices, status=transitions.fail(seen, status, ending))
    elif success and (is_prompt or not is_interrupted):
        plan = Plan(state, notices=notices, log_requests=update.check.log_requests)
        plan.steps.changes += update.check.questions
        plan.status = transitions.confirm(seen, status, success.exit, update.check)
    else:
        plan = _go_on(seen, replicas, progress, status, update, headway, timer)
        plan.notices[:0] = notices
    plan.kept_log, plan.stall = headway.stacks_to_keep(seen), headway.stall
    plan.node_failures = bad_nodes.failures_to_count(seen, update)
    return plan


def _go_on(
    seen: Observation,
    replicas: Replicas,
    progress: Progress,
    status: JobStatus,
    update: Update,
    headway: Headway,
    timer: Timer,
) -> Plan:
    """The job neither succeeds nor fails in this pass."""
    if cause := _why_start_over(seen, replicas, update.state, timer):
        update = with_job_restart(update, Restart(seen.now, cause, charged=False))
    update = with_requested_restart(update, seen.job, seen.now)
    ranks = rejoin.follow(seen, replicas, update.state, update.sighted, timer)
    update = evolve(update, state=ranks.state)
    if ranks.restart:
        update = with_ranks_restarted(update, ranks.restart)
    update, of_nodes = bad_nodes.follow(seen, replicas, update, timer)
    state, of_barrier = barrier.give_up_if_late(seen, update.state, timer)
    state, of_ranks = headway.with_slow_rank(state)
    notices = [*agent.notices(seen), *of_nodes, *of_barrier, *of_ranks]
    # Restarting every rank would discard a success that our watch has yet to show.
    needs_current_pods = ranks.restart is not None or launcher.has_ended(seen)
    plan = Plan(state, needs_current_pods, notices, update.replacements)
    plan.log_requests = ranks.log_requests
    if seen.job.policy.suspend:
        plan.status = transitions.suspend(seen, timer)
        return plan
    stalled = None
    if not state.restarting:
        plan.progress_watch, plan.rank_watch = headway.of_output, headway.of_ranks
        stalled, plan.is_training = headway.cause, is_training(seen.job, replicas, progress)
    blocked_by = _keep_running(seen, replicas, progress, plan, stalled, timer)
    plan.status = transitions.run(
        seen, status, replicas, progress, update, blocked_by, ranks.stalled_by
    )
    return plan


def _keep_running(
    seen: Observation,
    replicas: Replicas,
    progress: Progress,
    plan: Plan,
    stalled: Cause | None,
    timer: Timer,
) -> Cause | None:
    """Adds the plan's steps. Returns what keeps the job from going on, if anything does."""
    lacks_room = None
    if not seen.job.faults:  # After a bad edit nothing can be built, so nothing is removed either.
        steps = converge.run(seen, replicas, progress, plan.state, timer)
        plan.steps, plan.demand, lacks_room = quota.admit(seen, replicas, plan.state, steps, timer)
        agent.provide_files(seen.job, plan.steps)
    diagnosis = diagnose(with_state(seen, plan.state), replicas, timer, lacks_room, stalled)
    plan.suspect = diagnosis.suspect
    return diagnosis.cause


def _why_start_over(seen: Observation, replicas: Replicas, state: JobState, timer: Timer) -> str:
    """Empty unless all pods have to be replaced although none has failed."""
    if state.restarting or state.cause or seen.job.policy.suspend or seen.job.faults:
        return ""
    if state.handling.scope is Scope.JOB and (
        why := outdated.why_world_sizes_differ(seen.job, replicas)
    ):
        return why
    return quota.why_give_back(seen, state, timer)


def _suspended(seen: Observation, timer: Timer) -> Plan:
    job = seen.job
    status = replace(job.status, replica_statuses=counts.suspended(seen, timer))
    if completion.succeeded_before_suspension(seen):
        return Plan(job.state, status=transitions.succeed(seen, status))
    if ending := completion.unfit_to_start(seen) or completion.cancelled(job):
        return Plan(job.state, status=transitions.fail(seen, status, ending))
    if not job.policy.suspend and converge.is_torn_down(seen):
        start_time = None if gang.waits_for_admission(job) else format_time(seen.now)
        return Plan(attempts.resumed(seen), status=transitions.resume(seen, status, start_time))
    note, cause = why_suspended(seen, timer)
    status = transitions.stay_suspended(
        seen, status, note, diagnose(seen, None, timer, cause).cause
    )
    return Plan(job.state, steps=converge.tear_down(seen), status=status)


def _finished(seen: Observation, timer: Timer) -> Plan:
    job = seen.job
    status = replace(job.status, replica_statuses=counts.finished(seen))
    ended_at = parse_time(status.completion_time)
    if ended_at is None:
        # Kubeflow's operators leave it out of some endings, and then never clean up.
        return Plan(job.state, status=replace(status, completion_time=format_time(seen.now)))
    expires = job.kind.conventions.ttl_deletes_job and cleanup.has_expired(job, ended_at, timer)
    steps = cleanup.clean_up(seen, ended_at, timer)
    status, notices = leftovers.after_the_end(seen, status, ended_at, timer)
    return Plan(job.state, notices=notices, steps=steps, status=status, delete_job=expires)


def _stage(status: JobStatus) -> tuple[bool, bool]:
    return status.finished, status.holds(Phase.SUSPENDED)
