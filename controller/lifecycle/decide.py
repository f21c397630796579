"""One pass, as a pure function: facts → snapshot → assessment → plan.

The status alone says whether a job is under way, suspended or finished. A pass that moves the job
to another of those writes the status and touches no child; the next pass acts on it. So an ending
is stored before anything is deleted, and after a crash the status says what the pods in sight are.
An ending that cannot be shown yet is stored in the state, and counts as the status here.
"""

from msgspec import Struct
from msgspec.structs import replace

from controller.api.cause import Cause, Ending, Failure, Hint
from controller.api.job import Job
from controller.api.roles import ReplicaIndexes
from controller.api.state import JobState, Wait
from controller.api.status import JobStatus, Phase
from controller.api.times import Timer, format_time, parse_time
from controller.lifecycle import (
    attempts,
    bad_nodes,
    completion,
    history,
    leaving_nodes,
    progress,
    saving,
    stops,
)
from controller.lifecycle.children import (
    attachments,
    barrier,
    converge,
    launcher,
    outdated,
    quota,
    stopping,
)
from controller.lifecycle.facts import Facts
from controller.lifecycle.logs import investigation, stalls
from controller.lifecycle.plan import Plan
from controller.lifecycle.preparation import snapshot_of
from controller.lifecycle.replicas import Replicas, indexes_of, match_replicas
from controller.lifecycle.restarts import confirmation, rejoin
from controller.lifecycle.restarts.record import Update, update_state, with_role_restart
from controller.lifecycle.snapshot import Snapshot
from controller.lifecycle.status import conditions, counts, endings, events, warnings
from controller.lifecycle.status.blocked import diagnose, why_suspended


class Assessment(Struct, frozen=True):
    """What the pods and logs of a job that is under way have shown since its state was stored."""

    replicas: Replicas
    analysis: investigation.RootCauseAnalysis
    stall: stalls.StallCheck
    update: Update
    indexes: ReplicaIndexes
    # The job's status with its new counts of replicas.
    status: JobStatus


def is_ours_to_run(facts: Facts) -> bool:
    # A job that runs elsewhere has no children here. If it does, `managedBy` was changed in
    # mid-run, and they must not be abandoned.
    policy = facts.job.policy
    elsewhere = (policy.runs_elsewhere or policy.taken_by) and not any(facts.children.values())
    return not elsewhere and facts.job.metadata.deletion_timestamp is None


def decide(facts: Facts) -> Plan:
    old, snapshot = facts.job.as_decided(), snapshot_of(facts, Timer(facts.now))
    if old.status.finished:
        plan = _finished(snapshot)
    elif old.status.holds(Phase.SUSPENDED):
        plan = _suspended(snapshot)
    else:
        plan = _under_way(snapshot)
    saving.follow(snapshot, plan)
    if _stage(plan.status) == _stage(old.status):
        plan.steps.changes += stopping.last_resorts(snapshot, plan.steps)
    plan.demand = plan.demand or quota.holding(snapshot)
    counts.fit_to_api(snapshot, plan)
    progress.follow(facts, plan)
    history.follow(old, facts, plan)
    if not old.status.finished:
        plan.state = _state_to_store(old, plan.state)
    endings.hold_back(facts, plan, snapshot.timer)
    plan.wake_at = snapshot.timer.wake_at
    return plan


def _state_to_store(job: Job, new: JobState) -> JobState:
    # An ending is decided again if its status was refused. Storing it with new times would only
    # wake the job again at once.
    if new == job.state or endings.is_stored(job, new.ending):
        return job.state
    # A job without defaults gets empty ones, so that a default added later cannot end it.
    return new.with_lifetime(defaults=new.lifetime.defaults or {})


def assess(snapshot: Snapshot, analysis: investigation.RootCauseAnalysis) -> Assessment:
    unfit = {*outdated.unstarted_since_edit(snapshot), *bad_nodes.misplaced(snapshot)}
    replicas = match_replicas(snapshot, analysis.blame, unfit)
    stall = stalls.check(snapshot, replicas)
    update = update_state(snapshot, replicas, analysis.state, stall.hang)
    state = stall.stored_in(snapshot, analysis.stored_in(update.state, update.new_failures))
    indexes = indexes_of(snapshot, replicas, state)
    numbers = counts.under_way(snapshot, replicas, indexes)
    status = replace(snapshot.job.status, replica_statuses=numbers)
    return Assessment(replicas, analysis, stall, replace(update, state=state), indexes, status)


def _under_way(snapshot: Snapshot) -> Plan:
    hidden = investigation.find_hidden(snapshot)
    analysis = investigation.analyse(snapshot, hidden.pods)
    plan = None if hidden.must_wait else _act_on(snapshot, assess(snapshot, analysis))
    plan = plan or Plan(snapshot.job.state, status=snapshot.job.status, waits_for_logs=True)
    plan.log_requests += hidden.requests
    plan.blocked_by = hidden.blocked_by
    analysis.add_to(plan, snapshot.job.state)
    return plan


def _act_on(snapshot: Snapshot, found: Assessment) -> Plan | None:
    """Ends the job if that is due, and otherwise keeps it going. None if it waits for logs."""
    job, update, failures = snapshot.job, found.update, found.update.new_failures
    job_events = events.of_exits(update.judged)
    of_role = completion.role_failure(update, snapshot.now)
    is_open = job.state.restarting or of_role or update.state.confirming
    if not is_open and job.kind.has_succeeded(job, found.indexes):
        if not update.replacements and launcher.is_about_to_complete(snapshot):
            return Plan(update.state, status=job.status)
        ending = Ending(remarks=endings.remarks_at_success(job, found.replicas))
        plan = _end(snapshot, update.old, found.status, ending)
        plan.events += (*job_events, *map(events.of_remark, ending.remarks))
        return plan
    has_crashed = any(each.failed_exits and not each.interrupted for each in failures)
    if has_crashed and found.analysis.investigation.is_worth_waiting_for(snapshot):
        return None
    if stop := of_role and completion.restart_instead(job, of_role):
        found = replace(found, update=with_role_restart(snapshot, update, stop))

    success, check = found.update.state.confirming, update.check
    # A healthy job is confirmed within moments, so any planned stop waits that long.
    timer, patience = snapshot.timer, confirmation.PROMPT_SECONDS
    is_prompt = success and not (failures or timer.passed(success.since, patience))
    if not is_prompt and (failed := _fail(snapshot, found)):
        plan = failed
    elif success and (is_prompt or not (job.policy.suspend or stops.is_restart_requested(job))):
        plan = Plan(update.state.with_run(wait=None), log_requests=check.log_requests)
        plan.steps.changes += check.questions
        plan.status = conditions.confirm(snapshot, found.status, success.exit, check)
    else:
        plan = _go_on(snapshot, found)
    plan.events[:0] = job_events
    plan.kept_log, plan.stall = found.stall.stacks_to_keep(snapshot), found.stall.stall
    plan.node_failures = bad_nodes.failures_to_count(snapshot, found.update)
    return plan


def _fail(snapshot: Snapshot, found: Assessment) -> Plan | None:
    update, failures = found.update, found.update.new_failures
    ending = completion.failure(snapshot, found.replicas, update)
    # Only the cause is stored: if the status were then lost, the failure must be judged again.
    state = found.stall.stored_in(snapshot, found.analysis.stored_in(update.old, failures))
    if ending is None and (stop := stops.final(snapshot.job, snapshot.timer)):
        state, ending = attempts.stop(state, stop, snapshot.now), stop.ending
    if ending is None:
        return None
    unread = found.analysis.investigation.unreadable if failures else ()
    if unread and ending.failure in (Failure.REPLICA_FAILED, Failure.BACKOFF_LIMIT_EXCEEDED):
        # A rule that matches a class of error might have decided otherwise with the log.
        ending = replace(ending, unread_pod=unread[0])
    plan = _end(snapshot, state, found.status, ending)
    # If only the launcher Job says that its pod has ended, list the pods: it may have succeeded.
    plan.needs_current_pods = launcher.has_ended(snapshot) and not update.judged
    return plan


def _end(snapshot: Snapshot, state: JobState, status: JobStatus, ending: Ending) -> Plan:
    # Most successes have nothing to add to the status, and are spared a write.
    state = state if ending == Ending() else replace(state, ending=ending)
    return Plan(state, status=conditions.end(snapshot, status, ending))


def _go_on(snapshot: Snapshot, found: Assessment) -> Plan:
    """The job neither succeeds nor fails in this pass. Each rule adds its part to the plan."""
    job, replicas, update = snapshot.job, found.replicas, found.update
    ranks = rejoin.follow(snapshot, replicas, update.state, update.sighted)
    plan = Plan(ranks.state, status=found.status, events=events.of_missing_agent(snapshot))
    plan.events += events.of_broken_gang(snapshot) + events.of_dropped_claims(snapshot)
    # Restarting every rank would discard a success that our watch has yet to show.
    plan.needs_current_pods = ranks.stop is not None or launcher.has_ended(snapshot)
    plan.replacements, plan.log_requests = update.replacements, ranks.log_requests
    move = bad_nodes.follow(snapshot, replicas, update, plan)
    escape = leaving_nodes.follow(snapshot, replicas, plan)
    stop = stops.planned(snapshot, replicas, plan.state, ranks.stop, move, escape)
    plan.state = stops.with_request_answered(job, plan.state)
    if stop:
        plan.state = attempts.stop(plan.state, stop, snapshot.now, has_gates=snapshot.has_gates)
        plan.replacements += stop.reason.restarts
    barrier.give_up_if_late(snapshot, plan)
    found.stall.report(snapshot, plan)
    warnings.follow(snapshot, plan)
    if job.policy.suspend:
        plan.state, plan.status = plan.state.with_run(wait=None), conditions.suspend(snapshot)
        return plan
    stalled = lacks_room = None
    if not plan.state.restarting:
        plan.progress_watch, plan.rank_watch = found.stall.of_output, found.stall.of_ranks
        plan.is_training = counts.is_training(job, replicas, found.indexes)
        stalled = found.stall.cause
    if not job.faults:  # After a bad edit nothing can be built, so nothing is removed either.
        plan.steps = converge.run(snapshot, replicas, found.indexes, plan.state)
        lacks_room = quota.admit(snapshot, replicas, plan)
        converge.provide_agent_files(job, plan.steps)
    cause, plan.suspect = diagnose(snapshot, replicas, plan.state, lacks_room, stalled)
    plan.state = _with_wait(plan.state, cause)
    status = conditions.run(snapshot, replicas, found.indexes, plan, ranks.stalled_by)
    plan.status = conditions.block(job, status, cause, snapshot.now)
    return plan


def _suspended(snapshot: Snapshot) -> Plan:
    job = snapshot.job
    status = replace(job.status, replica_statuses=counts.suspended(snapshot))
    state = replace(job.state, ending=None)
    if completion.succeeded_before_suspension(snapshot):
        return _end(snapshot, state, status, Ending())
    stop = stops.cancelled(job)
    if ending := completion.unfit_to_start(snapshot) or (stop and stop.ending):
        return _end(snapshot, state, status, ending)
    if not job.policy.suspend and converge.is_torn_down(snapshot):
        start_time = None if attachments.waits_for_admission(job) else format_time(snapshot.now)
        status = conditions.resume(snapshot, replace(status, start_time=start_time))
        return Plan(attempts.resumed(snapshot), status=status)
    note, hint, hopeless = why_suspended(snapshot)
    cause, _ = diagnose(snapshot, None, state, hopeless)
    # The label of its queue shows that a job waits in Kueue, and such jobs come in hundreds.
    state = _with_wait(state, cause, None if job.queue else hint)
    status = conditions.stay_suspended(snapshot, status, note, cause)
    return Plan(state, steps=converge.tear_down(snapshot), status=status)


def _finished(snapshot: Snapshot) -> Plan:
    job = snapshot.job
    status = replace(job.status, replica_statuses=counts.finished(snapshot))
    ended_at = parse_time(status.completion_time)
    if ended_at is None:
        # Kubeflow's operators leave it out of some endings, and then never clean up.
        return Plan(job.state, status=replace(status, completion_time=format_time(snapshot.now)))
    plan = Plan(job.state, status=status, steps=converge.clean_up(snapshot, ended_at))
    investigation.correct_after_the_end(snapshot, plan, ended_at)
    ttl_deletes_job = job.kind.conventions.ttl_deletes_job
    plan.delete_job = ttl_deletes_job and converge.has_expired(job, ended_at, snapshot.timer)
    endings.keep_up_to_date(snapshot, plan, ended_at)
    return plan


def _with_wait(state: JobState, cause: Cause | None, otherwise: Hint | None = None) -> JobState:
    hint, reason = (cause.hint or otherwise, cause.reason.value) if cause else (otherwise, "")
    return state.with_run(wait=Wait(hint, reason) if hint else None)


def _stage(status: JobStatus) -> tuple[bool, bool]:
    return status.finished, status.holds(Phase.SUSPENDED)
