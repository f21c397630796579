"""Turns a record back into a job, so that every view of a job also works for a deleted one."""

import re
from collections.abc import Container, Iterable
from dataclasses import replace as evolve
from datetime import datetime
from functools import cache, lru_cache

import msgspec
from msgspec.structs import replace

from controller.api import recovery
from controller.api.job import Deletion, DeletionCause, Job, Kind
from controller.api.job_record import (
    FORMAT,
    JOB_NAME_LABEL,
    JobRecord,
    RecordedRole,
    RecordSpec,
    record_name,
)
from controller.api.objects import OpenMetadata
from controller.api.roles import Role, RoleRule
from controller.api.schema import DNS_SUBDOMAIN, Json
from controller.api.state import JobState
from controller.api.state_codec import read_state
from controller.api.status import JobStatus
from controller.api.times import format_time, parse_time
from controller.kinds import enabled_kinds
from controller.kinds.parse import read_policy
from controller.settings import JobSettings

_SPEC = msgspec.json.Decoder(RecordSpec)
_UID = re.compile(r"[-0-9A-Za-z]{1,64}")


def job_of(record: JobRecord) -> Job | None:
    """The job as a deleted one. None if the record is damaged, or is of a later format or kind.

    A job has its record from its end on, so look for the job itself first, as `deleted_jobs` does.
    """
    spec = _spec_of(record)
    kind = _kinds().get((spec.job.api_version, spec.job.kind)) if spec else None
    if spec is None or kind is None:
        return None
    state = _without_gpus(read_state(spec.state, spec.job.uid))
    defaults = recovery.for_recovery(state.lifetime.defaults, {})
    status = JobStatus(spec.conditions, start_time=spec.started)
    return Job(
        kind=kind,
        metadata=_metadata(record, spec),
        spec={},
        roles={each.name: _role(kind, each) for each in spec.roles},
        policy=read_policy(kind, state, {"suspend": False} | msgspec.to_builtins(spec.run_policy)),
        status=replace(
            status, completion_time=format_time(spec.ended) if status.finished else None
        ),
        state=state,
        recovery=recovery.read_recovery(
            spec.annotations, defaults, [], outlives_losses=spec.outlives_losses
        ),
        deletion=spec.deletion or Deletion(spec.ended, DeletionCause.UNSEEN),
    )


def deleted_jobs(records: Iterable[JobRecord], present_uids: Container[str]) -> list[Job]:
    """The jobs of which only these records are left."""
    jobs = filter(None, map(job_of, records))
    return [job for job in jobs if job.metadata.uid not in present_uids]


def end_of(job: Job) -> datetime | None:
    """When it succeeded or failed, or else was deleted. None if it goes on."""
    ended = parse_time(job.status.completion_time) if job.status.finished else None
    return ended or (job.deletion.at if job.deletion else None)


def _spec_of(record: JobRecord) -> RecordSpec | None:
    try:
        spec = _SPEC.decode(record.spec)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return None
    # The name and the UID end up in selectors, and in commands for users to copy.
    name, uid = spec.job.name, spec.job.uid
    is_named = DNS_SUBDOMAIN.fullmatch(name) and _UID.fullmatch(uid)
    is_own = is_named and record.metadata.name == record_name(name, uid)
    times = spec.created, spec.ended, spec.deletion.at if spec.deletion else spec.ended
    is_timely = all(1970 <= each.year < 9999 for each in times)
    return spec if spec.format == FORMAT and is_own and is_timely else None


@cache
def _kinds() -> dict[tuple[str, str], Kind]:
    kinds = enabled_kinds((), JobSettings(), trainjob=True)
    return {(kind.resource.api_version, kind.name): kind for kind in kinds}


def _metadata(record: JobRecord, spec: RecordSpec) -> OpenMetadata:
    return OpenMetadata(
        name=spec.job.name,
        namespace=record.metadata.namespace,
        uid=spec.job.uid,
        resource_version=record.metadata.resource_version,
        creation_timestamp=spec.created,
        labels={k: v for k, v in record.metadata.labels.items() if k != JOB_NAME_LABEL},
        annotations=spec.annotations,
    )


def _without_gpus(state: JobState) -> JobState:
    """The record may be from before the deletion, while pods that were left running held some."""
    history = state.lifetime.history
    if not history.gpu_time.held:
        return state
    return state.with_lifetime(history=replace(history, gpu_time=replace(history.gpu_time, held=0)))


@lru_cache(maxsize=256)
def _role(kind: Kind, recorded: RecordedRole) -> Role:
    """Its template is a stand-in that has only what the record tells of the real one."""
    rule = kind.role_rule(recorded.name) or RoleRule(recorded.name)
    container: Json = {"resources": {"limits": {"gpu": str(recorded.gpus)}}}
    if recorded.has_command:
        container["command"] = ["..."]
    spec = {"containers": [container], "terminationGracePeriodSeconds": recorded.grace_seconds}
    rule = evolve(rule, auxiliary=recorded.is_auxiliary)
    return Role(rule, "", recorded.replicas, rule.restart_policy, {"spec": spec})
