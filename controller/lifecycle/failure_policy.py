"""What an outcome means, under the job's failure policy and the role's restartPolicy."""

from enum import Enum, auto
from typing import NamedTuple

from controller.api.cause import Disruption, Hint, Outcome
from controller.api.error_classes import is_among
from controller.api.failure_policy import Action, ExitCodes, PodCondition, Reason, Rule
from controller.api.job import Job
from controller.api.recovery import Scope
from controller.api.roles import RestartPolicy, Role, RoleType
from controller.lifecycle import retries

# With their back-off, these last three minutes, in which a node that has rebooted gets its devices
# back. After them a rejection is a failure like any other, so that no job retries for ever.
FREE_REJECTION_ROUNDS = 8


class ReplicaState(Enum):
    MISSING = auto()
    PENDING = auto()
    RUNNING = auto()
    # Its pod is being deleted, and has no result.
    TERMINATING = auto()
    SUCCEEDED = auto()
    # Its pod will be replaced: at a charge against backoffLimit, or free.
    RETRY = auto()
    RETRY_FREE = auto()
    # It ended for good, and fails the job.
    FAILED = auto()
    # It ended for good, but the job may do without it.
    ABANDONED = auto()


class FailureAction(NamedTuple):
    state: ReplicaState
    # The position of the failure policy's rule that decided, if one did.
    rule: int | None = None
    # True if that rule is one of the role's own.
    of_role: bool = False
    # Why `recovery: auto` has made the failure final, if it has.
    why_final: Hint | None = None

    @property
    def matched_rule(self) -> str:
        """In words. Empty if no rule decided."""
        policy = "its podFailurePolicy" if self.of_role else "the failure policy"
        return "" if self.rule is None else f"That matches rules[{self.rule}] of {policy}"


_STATE_BY_ACTION = {
    Action.FAIL_JOB: ReplicaState.FAILED,
    Action.COUNT: ReplicaState.RETRY,
    Action.IGNORE: ReplicaState.RETRY_FREE,
    Action.FAIL_INDEX: ReplicaState.ABANDONED,
}
_REASON_BY_DISRUPTION = {
    Disruption.DELETED: Reason.DELETED,
    Disruption.PREEMPTED: Reason.PREEMPTED,
    Disruption.NODE_LOST: Reason.NODE_LOST,
}


def action_on(job: Job, role: Role, outcome: Outcome) -> FailureAction:
    action, limit = _by_rules(job, role, outcome), role.backoff_limit_per_index
    if limit is None or action.state is not ReplicaState.RETRY:
        return action
    spent = job.state.lifetime.charges_by_index(role.name)[outcome.index]
    return FailureAction(ReplicaState.ABANDONED) if spent >= limit else action


def _by_rules(job: Job, role: Role, outcome: Outcome) -> FailureAction:
    handling = job.state.run.handling
    if outcome.succeeded and not role.is_mpi_worker:
        again = handling.managed and role.restart_policy is RestartPolicy.ALWAYS
        return FailureAction(ReplicaState.RETRY if again else ReplicaState.SUCCEEDED)
    if never_found_master(job, outcome):
        return FailureAction(ReplicaState.RETRY_FREE)
    own_rules = role.limits.rules if role.limits else ()
    for of_role, rules in ((False, handling.rules), (True, own_rules)):
        for position, rule in enumerate(rules):
            if _matches(rule, role, outcome):
                return FailureAction(_STATE_BY_ACTION[rule.action], position, of_role)
    state = _by_restart_policy(job, role, outcome)
    if not handling.retries_by_cause or state is ReplicaState.ABANDONED:
        return FailureAction(state)
    if why := retries.why_final(job, role, outcome):
        return FailureAction(ReplicaState.FAILED, why_final=why)
    is_retried = state is ReplicaState.FAILED and retries.may_pass(outcome)
    return FailureAction(ReplicaState.RETRY if is_retried else state)


def never_found_master(job: Job, outcome: Outcome) -> bool:
    """True if the pod only gave up waiting for a late master, which is not its failure."""
    wait = None if outcome.interrupted or not outcome.other_exits else job.kind.master_wait(job)
    return bool(wait and any(e.container in wait.containers for e in outcome.other_exits))


def _by_restart_policy(job: Job, role: Role, outcome: Outcome) -> ReplicaState:
    policy, main = role.restart_policy, outcome.main_exit
    # A launcher is retried under any policy, as by its Job. In a job restart so are its workers.
    follows_launcher = role.is_mpi_worker and job.state.run.handling.scope is Scope.JOB
    always_retries = role.rule.type is RoleType.LAUNCHER or follows_launcher or role.limits
    is_retried = always_retries or policy is not RestartPolicy.NEVER
    is_spared = job.kind.survives_failure_of(job, role)
    final = ReplicaState.ABANDONED if is_spared else ReplicaState.FAILED

    if outcome.disruption:
        under_pressure = outcome.disruption is Disruption.NODE_PRESSURE and not outcome.deleted
        return final if under_pressure and not is_retried else ReplicaState.RETRY_FREE
    if outcome.was_rejected and job.state.run.rejection_rounds < FREE_REJECTION_ROUNDS:
        return ReplicaState.RETRY_FREE
    if outcome.interrupted:
        return ReplicaState.RETRY if is_retried else final
    if role.is_mpi_worker and not always_retries:
        return ReplicaState.RETRY_FREE if is_retried else ReplicaState.ABANDONED
    if policy is RestartPolicy.EXIT_CODE and main and not main.was_killed:
        return final
    return ReplicaState.RETRY if is_retried else final


def _matches(rule: Rule, role: Role, outcome: Outcome) -> bool:
    if rule.on_roles and role.group.lower() not in map(str.lower, rule.on_roles):
        return False
    if rule.on_exit_codes and not _exited_with(rule.on_exit_codes, outcome):
        return False
    if rule.on_pod_conditions and not any(_had(each, outcome) for each in rule.on_pod_conditions):
        return False
    cause = outcome.root_cause
    if rule.on_errors and not (cause and is_among(cause.error.error_class, rule.on_errors)):
        return False
    return not rule.on_reasons or _reason(outcome) in rule.on_reasons


def _had(condition: PodCondition, outcome: Outcome) -> bool:
    if condition.is_disruption:
        return outcome.disruption not in (None, Disruption.DELETED)
    return (condition.type, condition.status) in outcome.conditions


def _exited_with(codes: ExitCodes, outcome: Outcome) -> bool:
    return not outcome.interrupted and any(
        # A rule that was written for the wrapper's own code keeps matching.
        any(code in codes.values for code in (exit_.code, exit_.rank_code) if code)
        == (codes.operator == "In")
        for exit_ in outcome.failed_exits
        if codes.container_name in ("", exit_.container)
    )


def _reason(outcome: Outcome) -> Reason | None:
    if outcome.disruption in _REASON_BY_DISRUPTION:
        return _REASON_BY_DISRUPTION[outcome.disruption]
    if outcome.interrupted:
        return Reason.EVICTED
    if outcome.is_hang:
        return Reason.HUNG
    return Reason.OOM_KILLED if outcome.was_oom_killed else None
