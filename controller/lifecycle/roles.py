"""Which role a pod belongs to, and which roles wait for others to succeed."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import replace

from controller.api.job import Job
from controller.api.pod import Pod
from controller.api.roles import Role
from controller.api.schema import MAX_REPLICAS
from controller.api.state import JobState, parse_indexes


def replica_name(pod: Pod) -> str:
    """A Job's pods have generated names, so they go by its name, and in a JobSet by their index."""
    owner, marks = pod.owner, pod.metadata.labels
    if owner.kind != "Job":
        return pod.name
    return f"{owner.name}-{marks.completion_index or 0}" if marks.jobset_name else owner.name


def slot_finder(job: Job) -> Callable[[str], tuple[str, int] | None]:
    """Finds the role and index that a replica's name stands for. Labels could have been edited."""
    role_names = {rule.name.lower(): rule.name for rule in job.kind.role_rules}
    attempt, start = job.state.attempt, len(job.name) + 1
    known = (*job.status.replica_statuses, *attempt.live, *attempt.succeeded, *job.roles)
    role_names |= {name.lower(): name for name in known}

    def slot_of(name: str) -> tuple[str, int] | None:
        suffix = name[start:]
        stem, _, digits = suffix.rpartition("-")
        if digits.isdecimal() and stem in role_names and int(digits) < MAX_REPLICAS:
            return role_names[stem], int(digits)
        return (role_names[suffix], 0) if suffix in role_names else None

    return slot_of


def slots(job: Job, replica_names: Iterable[str]) -> Iterator[tuple[str, int]]:
    return filter(None, map(slot_finder(job), replica_names))


def roles_after_bad_edit(job: Job, replica_names: Iterable[str]) -> dict[str, Role]:
    """Takes from the replicas that exist whatever the spec no longer tells of its roles."""
    spans: Counter[str] = Counter()
    for name, index in slots(job, replica_names):
        spans[name] = max(spans[name], index + 1)
    roles = dict(job.roles)
    for name, span in spans.items():
        known = roles.get(name)
        if known is None and (rule := job.kind.role_rule(name)):
            roles[name] = Role(rule, "", span, rule.restart_policy, {})
        elif known and not (known.replicas_valid and known.replicas):
            roles[name] = replace(known, replicas=span)
    return roles


def later_roles(job: Job) -> Collection[str]:
    """The roles that wait for another's success, by themselves or through a third."""
    if not any(role.prepares for role in job.roles.values()):
        return ()
    complete = {name for name, role in job.roles.items() if is_complete(job.state, role)}
    later: set[str] = set()
    for name, role in job.roles.items():
        if any(d.role in later or (d.on_success and d.role not in complete) for d in role.after):
            later.add(name)
    return later


def kept_results(job: Job) -> dict[str, str]:
    """The results that outlast a restart or a suspension, because other roles build on them."""
    results = job.state.attempt.succeeded
    preparing = (role for role in job.roles.values() if role.prepares and role.name in results)
    return {role.name: results[role.name] for role in preparing if is_complete(job.state, role)}


def is_complete(state: JobState, role: Role) -> bool:
    """The stored state holds only true results. A role without replicas is complete."""
    return role.is_completed_by(parse_indexes(state.attempt.succeeded.get(role.name, "")))
