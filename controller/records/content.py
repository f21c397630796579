"""Makes a job's record. `views/records.py` turns it back into a job.

A record has no text that the job's own conditions and annotations lack, since the same roles may
read both. Of the spec it has only numbers and switches, because commands and variables hold
secrets.
"""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from dataclasses import replace as evolve

import msgspec
from msgspec.structs import replace

from controller.api import labels
from controller.api.commands import main_container
from controller.api.history import History
from controller.api.job import Deletion, Job
from controller.api.job_record import (
    FORMAT,
    JOB_NAME_LABEL,
    JOB_RECORDS,
    JobReference,
    RecordedPolicy,
    RecordedRole,
    RecordSpec,
    name_label,
    record_name_of,
)
from controller.api.pod import Pod
from controller.api.recovery import SETTINGS
from controller.api.roles import Role
from controller.api.schema import Json
from controller.api.state import Attempt, JobState, Lifetime, Run
from controller.api.state_codec import encode_state
from controller.api.status import Phase, converted
from controller.api.text import shorten
from controller.api.times import LONG_AGO, parse_time
from controller.diagnosis.causes import cause_of_failure
from controller.kinds.parse import outlives_losses
from controller.lifecycle.history import as_of
from controller.masking import mask
from controller.settings import HistorySettings

_SHORT_MESSAGE = 400
# Argo CD may take whatever has this label for part of an application, and would then prune it.
_ARGO_LABEL = "app.kubernetes.io/instance"
_NOT_FOR_ARGO = {
    "argocd.argoproj.io/compare-options": "IgnoreExtraneous",
    "argocd.argoproj.io/sync-options": "Prune=false",
}


@dataclass(frozen=True, slots=True)
class Record:
    """A record that is ready to be written."""

    name: str
    labels: dict[str, str]
    spec: RecordSpec

    def body(self) -> Json:
        metadata: Json = {"name": self.name, "labels": self.labels}
        if _ARGO_LABEL in self.labels:
            metadata["annotations"] = _NOT_FOR_ARGO
        head = {"apiVersion": JOB_RECORDS.api_version, "kind": JOB_RECORDS.kind}
        return head | {"metadata": metadata, "spec": self.spec}

    def encoded(self) -> bytes:
        return msgspec.json.encode(self.body())


def record_of(
    job: Job,
    deletion: Deletion | None = None,
    pods: Iterable[Pod] = (),
    max_bytes: int = HistorySettings.max_bytes,
) -> Record:
    """For a job that has ended or was deleted. `pods` held its GPUs until that deletion."""
    job, digest = job.as_decided(), digest_of(job)
    history = as_of(job, pods, deletion.at) if deletion else History()
    if history.gpu_time.total:
        job = evolve(job, state=job.state.with_lifetime(history=history))
    whole = _whole(job, deletion)
    record = evolve(whole, spec=replace(whole.spec, digest=digest))
    shorter = _abridgements(record, _told(job.state))
    while len(record.encoded()) > max_bytes and (less := next(shorter, None)):
        record = less
    return record


def digest_of(job: Job) -> str:
    """It changes whenever the job's record would, apart from the deletion."""
    return hashlib.blake2b(_whole(job.as_decided(), None).encoded(), digest_size=8).hexdigest()


def _whole(job: Job, deletion: Deletion | None) -> Record:
    status, resource = job.status, job.kind.resource
    created = job.metadata.creation_timestamp or LONG_AGO
    ended = parse_time(status.completion_time) if status.finished else None
    phases = (status.condition(each) for each in Phase if status.holds(each))
    spec = RecordSpec(
        format=FORMAT,
        job=JobReference(resource.api_version, resource.kind, job.name, job.metadata.uid),
        created=created,
        started=status.start_time,
        ended=ended or (deletion.at if deletion else created),
        deletion=deletion,
        outcome=status.ending.type if status.ending else "Deleted",
        cause=shorten(cause_of_failure(job), _SHORT_MESSAGE),
        conditions=tuple(filter(None, phases)),
        roles=tuple(_role(job, role) for role in job.roles.values()),
        run_policy=converted(job.policy.own, RecordedPolicy) or RecordedPolicy(),
        outlives_losses=not job.faults and outlives_losses(job),
        annotations=_annotations(job),
        state=encode_state(_told(job.state)),
    )
    named = job.metadata.labels | {JOB_NAME_LABEL: name_label(job.name)}
    return Record(record_name_of(job), named, spec)


def _role(job: Job, role: Role) -> RecordedRole:
    grace = role.template.get("spec", {}).get("terminationGracePeriodSeconds")
    return RecordedRole(
        role.name,
        role.replicas,
        min(role.gpus, 10**9),
        is_auxiliary=role.rule.auxiliary,
        has_command=bool(main_container(job, role).get("command")),
        grace_seconds=grace if isinstance(grace, int) and grace >= 0 else None,
    )


def _annotations(job: Job) -> dict[str, str]:
    own = job.metadata.annotations
    kept = {key: own[key] for key in SETTINGS if key in own}
    try:
        values = msgspec.json.decode(own.get(labels.SWEEP_VALUES, ""), type=dict[str, str])
    except (msgspec.DecodeError, RecursionError):
        return kept
    # A secret is known by its name or by its shape, so each value is masked beside its name.
    masked = {name: mask(f"{name}={value}").partition("=")[2] for name, value in values.items()}
    return kept | {labels.SWEEP_VALUES: msgspec.json.encode(masked).decode()}


def _told(state: JobState) -> JobState:
    """Without the bookkeeping for each pod, which only a job that goes on needs."""
    state = state.with_lifetime(
        container_restarts={},
        more_container_restarts={},
        pauses=Lifetime().pauses,
        held_ending=None,
    )
    state = state.with_run(
        counted_pods=(), more_counted_pods={}, role_starts={}, unshown=Run().unshown
    )
    return replace(state, attempt=Attempt(state.attempt.number))


def _abridgements(record: Record, state: JobState) -> Iterator[Record]:
    """Ever shorter forms. The outcome and its times always stay, and the GPU time goes last."""

    def with_state(shorter: JobState) -> Record:
        return evolve(record, spec=replace(record.spec, state=encode_state(shorter), abridged=True))

    lifetime = state.lifetime
    periods = tuple(replace(each, note="") for each in lifetime.history.periods)
    history = replace(lifetime.history, periods=periods)
    yield with_state(state.with_lifetime(history=history, recent_restarts=()))

    # From here on it also lacks what a tenant can make as long as they like.
    conditions = tuple(
        replace(each, reason=each.reason[:63], message=shorten(each.message, _SHORT_MESSAGE))
        for each in record.spec.conditions
    )
    ours = {k: v for k, v in record.labels.items() if k in (JOB_NAME_LABEL, labels.SWEEP)}
    spec = replace(record.spec, conditions=conditions, annotations={}, roles=(), started=None)
    record = Record(record.name, ours, spec)
    defaults = lifetime.defaults and {}
    facts = Lifetime(ran=lifetime.ran, restart_count=lifetime.restart_count, defaults=defaults)
    bare = JobState(state.version, state.uid, facts)
    cause = replace(bare, run=Run(root_cause=state.run.root_cause), ending=state.ending)
    yield with_state(cause.with_lifetime(history=history, progress=lifetime.progress))
    sums = History(periods[-1:], gpu_time=history.gpu_time)
    yield with_state(cause.with_lifetime(history=sums))
    yield with_state(bare.with_lifetime(history=sums))
    yield with_state(bare)
