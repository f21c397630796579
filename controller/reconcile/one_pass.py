"""One pass over one job: observe from the caches, decide, act, and write the status once."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial

import msgspec

from controller.api import labels
from controller.api.cause import Block, Cause
from controller.api.job import Job, JobObject, Kind
from controller.api.recovery import offered
from controller.api.schema import Fault
from controller.api.state import VERSION
from controller.api.state_codec import is_damaged
from controller.api.status import Phase
from controller.api.times import LONG_AGO, Timer, after, parse_time
from controller.diagnosis.causes import cause_of_failure
from controller.diagnosis.refusals import Refusal, Severity, classify_change
from controller.kube.errors import KubeError
from controller.kube.resources import LIMIT_RANGES, NAMESPACES, QUOTAS, WORKLOADS, Resource
from controller.kube.source import decode_leniently
from controller.lifecycle import defaults
from controller.lifecycle.decide import decide, is_ours_to_run
from controller.lifecycle.facts import Facts
from controller.lifecycle.plan import JobEvent, Plan, Steps
from controller.lifecycle.status import conditions
from controller.quota.allocation import Rank
from controller.reconcile.admission import begins_to_start
from controller.reconcile.child_writer import ChildWriter, verb_of
from controller.reconcile.context import Context
from controller.reconcile.execute import Result, StepExecutor
from controller.reconcile.job_writer import JobWriter
from controller.reconcile.keys import key_of_job
from controller.reconcile.memory import Memory
from controller.reconcile.observe import adopt_children, inspect, observe, unseen_end, with_departed

log = logging.getLogger(__name__)

_STALL_RETRY_SECONDS = 5.0
# A pass costs in proportion to the job's size, and so does the number of its pods' events.
# Resting between passes keeps the total linear, and coalesces status writes.
REST_SECONDS_PER_POD = 0.0002
_CACHE_LAG_SECONDS = 0.25
# One watch is often a moment behind another. It is worth reporting only after this long.
_WATCH_LAG_SECONDS = 2
# A TTL waits this long after the end for the logs that have the job's last step and last lines.
_LAST_READS_SECONDS = 5
_JOB = msgspec.json.Decoder(JobObject)


class RetryError(Exception):
    """A request failed in a way that is likely to pass. The workqueue backs off."""

    def __init__(self, message: str, again_in: float | None) -> None:
        super().__init__(message)
        self.again_in = again_in


class _StalledError(Exception):
    """The pass cannot go on. It shows the cause, if it has one, once `patience` seconds are up."""

    def __init__(self, cause: Cause | None, patience: float = 0) -> None:
        self.cause = cause
        self.patience = patience


class Pass:
    def __init__(self, context: Context, kind: Kind, cached: JobObject, memory: Memory) -> None:
        self._context = context
        self._memory = memory
        self._now = datetime.now(UTC)
        # These are asked first, so that a cache that syncs during the pass is not taken as whole.
        self._loading = context.caches.features.loading()
        self._unsynced = context.caches.unavailable((kind.resource, *kind.child_resources))
        self._references = kind.references(cached)
        self._key = key_of_job(kind, cached)
        self._read(kind, cached)

    def _read(self, kind: Kind, cached: JobObject) -> None:
        context, memory = self._context, self._memory
        lookup = context.caches.lookup(cached.metadata.namespace, self._unsynced)
        self._cached = cached
        self.job: Job = kind.parse(cached, lookup)
        self._writer = JobWriter(
            context.client, context.recorder, context.metrics, self.job, memory
        )
        self._children = ChildWriter(context.client, self.job, memory, self._writer.notify)

    def run(self) -> float | None:
        """Returns the seconds until the job needs a pass even if nothing changes."""
        try:
            self._store_defaults()
            facts = self._observe()
            if facts is None:
                self._context.forget(self._key)
                return None
            facts, plan = self._decide(facts)
            self._context.logs.follow(self._key, facts, plan, self._memory)
            self._memory.follows_departures = plan.follows_departures
            if plan.waits_for_logs:
                return self._wait_for_logs(plan)
            self._commit(facts, plan)
        except _StalledError as stall:
            return self._wait(stall)
        self._memory.stalled_since = self._memory.waiting_for_logs_since = None
        return self._carry_out(facts, plan)

    def block(self, cause: Cause) -> None:
        self._writer.store_status(conditions.block(self.job, self.job.status, cause, self._now))

    def _store_defaults(self) -> None:
        """They are stored before anything rests on them, and the job is then read again."""
        job, features = self.job, self._context.caches.features
        is_elsewhere = job.policy.runs_elsewhere or job.policy.taken_by
        if is_elsewhere or job.metadata.deletion_timestamp or job.state.version > VERSION:
            return
        namespace, is_new = features.namespace(job.namespace), defaults.is_new(job)
        notices = []
        if namespace is None and is_new and features.watches(NAMESPACES):
            if NAMESPACES in self._loading or not self._has_stalled_for(_WATCH_LAG_SECONDS):
                raise _StalledError(None)
            notices.append("The controller's watch has not shown the Namespace, nor its defaults")
        settings, faults = job.kind.settings, list[Fault]()
        flags = {**settings.recovery_defaults, **settings.run_policy_defaults}
        on_offer = offered(flags, namespace.metadata.annotations if namespace else {}, faults)
        # Until the Namespace is known, a flag might pass for a default that it overrides.
        is_sure = is_new or NAMESPACES not in self._loading
        wanted = defaults.to_store(job, on_offer, knows_namespace=namespace is not None)
        if wanted is not None and is_sure:
            with self._stalling("Cannot record the job's defaults in an annotation"):
                reply = self._writer.store_state(job.state.with_lifetime(defaults=wanted))
            self._read(job.kind, decode_leniently(_JOB, reply).trimmed())
        notices += (f"The Namespace's annotation is ignored: {fault}" for fault in faults)
        for message in notices if is_new else ():
            self._writer.notify(JobEvent("Warning", "DefaultIgnored", message))

    def _observe(self) -> Facts | None:
        """None if the job is not ours to run."""
        caches, job, memory = self._context.caches, self.job, self._memory
        if self._context.triggers.polling.take_prompt(self._key) and memory.refusal:
            memory.refusal = replace(memory.refusal, retry_at=self._now)
        quota = self._context.admission.view(self._key, job, memory)
        facts = observe(caches, job, memory, quota, self._now)
        if not is_ours_to_run(facts):
            if job.policy.taken_by and not (job.status.finished or memory.has_stood_back):
                self._writer.notify(JobEvent("Warning", "ManagedElsewhere", job.policy.taken_by))
                memory.has_stood_back = True
            return None
        if job.state.version > VERSION and not job.status.finished:
            message = (
                f"A later release of trainwarden stored version {job.state.version} of "
                f"{labels.STATE}, and this one reads only version {VERSION}"
            )
            raise _StalledError(Cause(Block.STATE_TOO_NEW, message))
        if unsynced := self._unsynced:
            causes = (
                f"The controller cannot watch {r}: {why}" for r, why in unsynced.items() if why
            )
            message = next(causes, "")
            raise _StalledError(Cause(Block.CACHE_UNAVAILABLE, message) if message else None)
        if not memory.adopted:
            with self._stalling("Cannot take over the job's children"):
                if adopt_children(facts, self._references, self._children):
                    raise _StalledError(None)
            memory.adopted = not facts.unavailable
        if (whole := with_departed(facts, caches, memory)) is None:
            raise _StalledError(None)
        return self._context.logs.added_to(whole, self._key, memory)

    def _decide(self, facts: Facts) -> tuple[Facts, Plan]:
        """Also declares the job's demand. A start under a quota is checked on fresh facts."""
        demands = self._context.triggers.demands
        plan = decide(facts)
        if self._loading and _rests_on(self._loading, self.job, plan):
            raise _StalledError(None)
        if plan.waits_for_logs:
            return facts, plan
        if not (facts.quota and plan.demand and begins_to_start(facts.quota, plan.demand)):
            demands.declare(self._key, plan.demand)
            return facts, plan
        with (
            self._stalling("Cannot read the namespace's quotas"),
            self._context.admission.confirming(self._key, facts.quota, plan.demand) as current,
        ):
            if current is None:
                demands.declare(self._key, replace(plan.demand, rank=Rank.WAITING))
                raise _StalledError(None)
            facts = replace(facts, quota=current)
            plan = decide(facts)
            demands.declare(self._key, plan.demand)
        return facts, plan

    def _wait_for_logs(self, plan: Plan) -> float | None:
        is_first = self._memory.waiting_for_logs_since is None
        self._memory.waiting_for_logs_since = self._memory.waiting_for_logs_since or self._now
        # Its failed pods have released room that it has not yet asked to keep.
        self._context.triggers.pod_released_room(self._key)
        if plan.blocked_by:
            self.block(plan.blocked_by)
        return 0.0 if is_first else _seconds_until(plan.wake_at)

    def _commit(self, facts: Facts, plan: Plan) -> None:
        """Stores the state that the plan's steps rest on."""
        if plan.needs_current_pods:
            with self._stalling("Cannot list the job's pods"):
                name = unseen_end(self._context.client, facts)
            if name:
                message = f"Pod {name} has ended, but the controller's watch has not shown it"
                raise _StalledError(Cause(Block.CACHE_UNAVAILABLE, message), _WATCH_LAG_SECONDS)
        self._context.logs.keep(self._key, facts, plan, self._memory, self._writer.notify)
        stored = self.job.metadata.annotations.get(labels.STATE, "")
        is_due = not plan.status.finished and is_damaged(stored, plan.state.uid)
        if is_due or plan.state != self.job.state:
            self._store_state(plan)
        self._context.logs.settle(self._key, plan, self._memory)
        # An ending does not record its pods, so they are needed until its status is written.
        if not self._is_ended_by(plan):
            present = () if self.job.status.finished else facts.all_pods
            self._memory.departures.settle(present, facts.departed)

    def _store_state(self, plan: Plan) -> None:
        try:
            with self._stalling("Cannot record the job's progress in an annotation"):
                self._writer.store_state(plan.state)
        except _StalledError:
            # Nothing is retried or counted after an ending or during a suspension. So a job that
            # may not be patched still ends, and still gives its pods up.
            statuses = (self.job.status, plan.status)
            if not (plan.status.finished or all(s.holds(Phase.SUSPENDED) for s in statuses)):
                raise
            if self.job.status.finished:
                # A remark that is not stored would be announced again in every pass.
                shown = self.job.status.conditions
                plan.status = msgspec.structs.replace(plan.status, conditions=shown)
        else:
            self._context.usage.count_steps(self._key, self.job.state.lifetime, plan.state.lifetime)
            if not self._is_ended_by(plan):
                self._publish(plan)

    @contextmanager
    def _stalling(self, what: str) -> Iterator[None]:
        """Shows a failed request on the job: at once if it was refused, otherwise if that lasts."""
        try:
            yield
        except KubeError as error:
            severity, reason = classify_change(error)
            patience = self.job.kind.settings.blocked_after
            if severity is Severity.TRANSIENT and not self._has_stalled_for(patience):
                raise
            raise _StalledError(Cause(reason, f"{what}: {error}")) from error

    def _has_stalled_for(self, seconds: float) -> bool:
        since = self._memory.stalled_since = self._memory.stalled_since or self._now
        return self._now >= after(since, seconds)

    def _wait(self, stall: _StalledError) -> float:
        if stall.cause is None or not self._has_stalled_for(stall.patience):
            return _CACHE_LAG_SECONDS
        self.block(stall.cause)
        return _STALL_RETRY_SECONDS

    def _carry_out(self, facts: Facts, plan: Plan) -> float | None:
        triggers = self._context.triggers
        min_pause = triggers.polling.min_pause(self._key)
        must_make_way = partial(triggers.has_newcomer, besides=self._key)
        executor = StepExecutor(
            self._children, self._context.pool, facts, min_pause, self._is_awaited, must_make_way
        )
        result = executor.carry_out(self._steps_of(plan))
        self._children.announce()
        self._memory.refusal = result.refusal or facts.refusal
        self._report(result, facts.refusal)
        learned = inspect(self._context.client, self._memory, plan.suspect, min_pause)
        self._writer.store_status(plan.status)
        if plan.status.trainer_status != self.job.status.trainer_status:
            self._memory.progress.has_written_trainer_status = True
        # The refusal is dropped only now, because the status may be an ending that rests on it.
        self._memory.refusal = result.refusal
        self._count_usage(plan)
        # An ending is decided again if its status is lost, so it is announced only now.
        is_only_in_status = plan.state == self.job.state and plan.status != self.job.status
        if is_only_in_status or self._is_ended_by(plan):
            self._publish(plan)
        if self._record(plan) and plan.delete_job and not result.unfinished:
            self._writer.delete()
            return None

        if result.refusal and result.refusal.severity is Severity.TRANSIENT:
            raise RetryError(result.refusal.message, _seconds_until(plan.wake_at))
        self._poll_later(plan, result.refusal)
        if learned or result.unfinished or _gist(result.refusal) != _gist(facts.refusal):
            return 0.0
        self._memory.next_pass = time.monotonic() + REST_SECONDS_PER_POD * len(facts.pods)
        return _seconds_until(plan.wake_at)

    def _record(self, plan: Plan) -> bool:
        """Keeps the job's record up to date. True if a TTL that is up need not wait for that."""
        if self._writer.has_written:
            return False  # That write brings another pass, which sees the job as it now is.
        memory, timer = self._memory, Timer(self._now)
        ended_at = parse_time(self.job.status.completion_time) or LONG_AGO
        is_reading = bool(memory.progress.requests or memory.ends.requests)
        has_expired = plan.delete_job and (
            not is_reading or timer.passed(ended_at, _LAST_READS_SECONDS)
        )
        plan.wake_by(timer.wake_at)
        return self._context.records.follow(self._cached, self.job, memory, has_expired=has_expired)

    def _is_ended_by(self, plan: Plan) -> bool:
        return plan.status.finished and not self.job.status.finished

    def _steps_of(self, plan: Plan) -> Steps:
        """None while a log that they would delete is being read. The read then wakes the job."""
        timer = Timer(self._now)
        is_held_up = self._memory.ends.holds_up_steps(timer)
        is_held_up |= self._memory.progress.holds_up_steps(timer)
        plan.wake_by(timer.wake_at)
        return Steps() if is_held_up else plan.steps

    def _is_awaited(self) -> bool:
        """True if the job has no status yet or has been changed, or others wait for a worker."""
        found = self._context.caches.job(self._key)
        is_same = found and self._writer.knows(found[1].metadata.resource_version)
        return not (is_same and self.job.status.conditions) or self._context.triggers.has_backlog()

    def _publish(self, plan: Plan) -> None:
        for event in plan.events:
            self._writer.notify(event)
        self._context.metrics.job_restarted(self.job, plan.replacements)
        for node, cause in plan.node_failures:
            self._context.metrics.node_failed(node, cause)

    def _count_usage(self, plan: Plan) -> None:
        if plan.history is None:
            return
        self._context.usage.follow(
            self._key, self.job.state.lifetime.history.gpu_time, plan.history
        )
        ended = replace(self.job, state=plan.state, status=plan.status)
        if self._is_ended_by(plan) and (cause := cause_of_failure(ended)):
            self._context.usage.job_failed(
                self._key, cause, plan.history, plan.state.lifetime.progress
            )

    def _report(self, result: Result, previous: Refusal | None) -> None:
        failure = result.failure
        if failure and failure.severity.needs_a_change and _gist(result.refusal) != _gist(previous):
            reason = f"Failed{verb_of(failure.action)}{failure.action.resource.kind}"
            self._writer.notify(JobEvent("Warning", reason, failure.message))
            log.warning("Request refused", extra={"reason": reason, "detail": failure.message})

    def _poll_later(self, plan: Plan, refusal: Refusal | None) -> None:
        """Polls have low priority, so that jobs which cannot move never delay one that can."""
        triggers = self._context.triggers
        delays = [_seconds_until(refusal.retry_at) or 0] if refusal else []
        if plan.suspect:
            delays.append(self._memory.next_inspection - time.monotonic())
        if delays:
            triggers.polling.begin(self._key, refusal.reason if refusal else None)
            triggers.wake(self._key, min(delays), low_priority=True)
        else:
            triggers.polling.end(self._key)


def _rests_on(loading: set[Resource], job: Job, plan: Plan) -> bool:
    """True if the plan may be wrong for want of these caches, and can wait for them."""
    if plan.steps.checks and not loading.isdisjoint((QUOTAS, LIMIT_RANGES)):
        return True
    is_queued = bool(job.queue) and job.policy.suspend and job.status.holds(Phase.SUSPENDED)
    return is_queued and not plan.steps.changes and not loading.isdisjoint(WORKLOADS)


def _seconds_until(moment: datetime | None) -> float | None:
    return (moment - datetime.now(UTC)).total_seconds() if moment else None


def _gist(refusal: Refusal | None) -> tuple[Block, str] | None:
    # Not the message: the server may put something new, like a generated name, in each.
    return (refusal.reason, refusal.name) if refusal else None
