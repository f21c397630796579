"""Converts between the common status and a TrainJob's.

Trainer's SDK takes any condition to mean that the job is not running. So a TrainJob shows only
Blocked, Suspended, Complete and Failed, and each only while it is true.
"""

from contextlib import suppress

import msgspec
from msgspec.structs import replace

from controller.api.objects import OpenMetadata
from controller.api.schema import Json
from controller.api.state import UnshownStatus
from controller.api.status import Condition, JobStatus, Phase, ReplicaStatus, read_status
from controller.api.times import LONG_AGO, format_time
from controller.kinds.trainjob.names import TRAIN_JOBS

_KIND = TRAIN_JOBS.kind
_COUNTS = ("ready", "active", "suspended", "succeeded", "failed")
# The type and reason that are shown, by ours. Blocked and Failed keep their own reasons.
_SHOWN_AS = {
    Phase.SUCCEEDED: ("Complete", "AllJobsCompleted"),
    Phase.FAILED: ("Failed", ""),
    Phase.BLOCKED: ("Blocked", ""),
    Phase.SUSPENDED: ("Suspended", "Suspended"),
}
_PHASE_BY_TYPE = {type_: phase for phase, (type_, _) in _SHOWN_AS.items()}


class _JobCounts(ReplicaStatus, frozen=True):
    name: str = ""


class _Rest(msgspec.Struct, rename="camel"):
    jobs_status: list[_JobCounts] | None = None
    trainer_status: Json | None = None


def decode(raw: msgspec.Raw, metadata: OpenMetadata, unshown: UnshownStatus) -> JobStatus:
    """Never raises."""
    created = format_time(metadata.creation_timestamp or LONG_AGO)
    stored, rest = read_status(raw).conditions, _rest(raw)
    resumed = (c.last_transition_time for c in stored if c.reason == "Resumed")
    status = JobStatus(start_time=unshown.start_time or next(resumed, None) or created)
    if len(raw) <= len(b"{}"):
        return status

    shown = [_ours(c, created) for c in stored if c.type in _PHASE_BY_TYPE and c.status == "True"]
    status = replace(status, conditions=tuple(shown))
    ending = status.ending
    is_under_way = not (ending or status.holds(Phase.SUSPENDED))
    message = f"{_KIND} {metadata.name} is created."
    first = Condition(Phase.CREATED.value, "True", f"{_KIND}Created", message, created, created)
    return replace(
        status,
        conditions=(first, *(unshown.conditions if is_under_way else ()), *shown),
        replica_statuses={
            each.name: ReplicaStatus(**{key: getattr(each, key) for key in _COUNTS})
            for each in rest.jobs_status or ()
        },
        trainer_status=rest.trainer_status,
        completion_time=ending.last_transition_time if ending else None,
    )


def encode(status: JobStatus) -> Json:
    conditions = [
        {
            "type": _SHOWN_AS[phase][0],
            "status": "True",
            "reason": _SHOWN_AS[phase][1] or condition.reason,
            "message": condition.message,
            "lastTransitionTime": status.since(phase),
        }
        # The present state comes last, where kubectl's State column looks.
        for phase in reversed(_SHOWN_AS)
        if status.holds(phase) and (condition := status.condition(phase))
    ]
    jobs = [
        {"name": name, **{key: getattr(counts, key) for key in _COUNTS}}
        for name, counts in status.replica_statuses.items()
    ]
    optional = {"conditions": conditions, "trainerStatus": status.trainer_status}
    # The API server refuses an empty status.
    return {"jobsStatus": jobs} | {key: value for key, value in optional.items() if value}


def _ours(shown: Condition, created: str) -> Condition:
    phase, since = _PHASE_BY_TYPE[shown.type], shown.last_transition_time
    reason = f"{_KIND}{phase}" if _SHOWN_AS[phase][1] else shown.reason
    # `JobStatus.since` explains the times of Blocked.
    transition = created if phase is Phase.BLOCKED else since
    return Condition(phase.value, "True", reason, shown.message, since, transition)


def _rest(raw: msgspec.Raw) -> _Rest:
    with suppress(msgspec.DecodeError, RecursionError):
        return msgspec.json.decode(raw, type=_Rest)
    return _Rest()
