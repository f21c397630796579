"""Whether to admit a job. No I/O: the dry run is passed in."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice

from controller.api.job import Job
from controller.api.roles import Role
from controller.api.schema import Fault, Json
from controller.api.text import enumerate_within_limit, shorten
from controller.kinds.fields import MULTIKUEUE
from controller.lifecycle.children.pods import sample_pod

# Beyond 4 KiB of warnings, the API server cuts each one short and then drops the rest.
_MAX_WARNINGS = 12

DryRun = Callable[[Json], str | None]
"""The server's words if it would refuse the pod for good. A cause that can pass gives None."""


@dataclass(frozen=True, slots=True)
class Verdict:
    allowed: bool
    # Why it is refused; or, if it is allowed, what is still wrong with it.
    message: str = ""
    warnings: tuple[str, ...] = ()


def judge(job: Job, old: Job | None, dry_run: DryRun) -> Verdict:
    """An edit is refused only if it breaks a job that was whole."""
    if old is not None:
        suspends = job.policy.suspend and not old.policy.suspend
        if suspends or job.metadata.deletion_timestamp or old.status.finished:
            return Verdict(allowed=True)
    if job.policy.taken_by:
        return Verdict(allowed=True)
    if job.lacks_referent:
        return Verdict(allowed=True, message="" if old else enumerate_within_limit(job.faults))
    faults = list(job.faults) or _refused_pods(job, _edited_roles(job, old), dry_run)
    if not faults:
        return Verdict(allowed=True, warnings=_new_warnings(job, old))
    # It may take several edits to fix one, and each must go through.
    was_broken = old is not None and bool(
        old.faults or _refused_pods(old, list(old.roles.values()), dry_run)
    )
    return Verdict(allowed=was_broken, message=enumerate_within_limit(faults))


def _new_warnings(job: Job, old: Job | None) -> tuple[str, ...]:
    """Kueue and the controller edit jobs too, and would log the same warnings each time."""
    known = set(old.kind.warnings(old)) if old else set()
    new = (each for each in job.kind.warnings(job) if each not in known)
    return tuple(shorten(str(each)) for each in islice(new, _MAX_WARNINGS))


def _edited_roles(job: Job, old: Job | None) -> list[Role]:
    before = {name: role.template for name, role in old.roles.items()} if old else {}
    return [role for role in job.roles.values() if role.template != before.get(role.name)]


def _refused_pods(job: Job, roles: list[Role], dry_run: DryRun) -> list[Fault]:
    if job.policy.managed_by == MULTIKUEUE:
        return []  # They will run in another cluster, under its rules.
    return [
        Fault(f"{role.path}.template", words)
        for role in roles
        if role.replicas and (words := dry_run(sample_pod(job, role)))
    ]
