"""Decides which defaults a job has. A new one never ends or deletes a job that already exists."""

from collections.abc import Mapping

from controller.api import labels
from controller.api.job import Job
from controller.api.recovery import AUTO, Default, Defaults, Source, values_of
from controller.api.state import VERSION, JobState
from controller.api.status import Phase

# These cannot end a job, so a change reaches every job that is under way.
_HARMLESS = (
    labels.RESTART_SCOPE,
    labels.AGENT,
    labels.RESTART_IN_PLACE,
    labels.AVOID_BAD_NODES,
    labels.FORCE_DELETE_AFTER,
)
# A job that exists can only be given more time. It keeps all other defaults as it first got them.
_TIME_LIMITS = (
    labels.START_TIMEOUT,
    labels.HANG_TIMEOUT,
    labels.SIDECAR_GRACE,
    labels.ACTIVE_DEADLINE,
    labels.TTL_AFTER_FINISHED,
)


def is_new(job: Job) -> bool:
    """True if no controller has decided anything about it yet."""
    status = job.status
    is_seen = status.replica_statuses or status.finished or status.holds(Phase.SUSPENDED)
    return job.state.lifetime.defaults is None and not is_seen


def to_store(job: Job, offered: Defaults, *, knows_namespace: bool) -> Defaults | None:
    """The defaults to store with the job. None if it already has the right ones."""
    stored, flags = job.state.lifetime.defaults, job.kind.settings.recovery_defaults
    if is_new(job):
        wanted = offered
    elif job.status.finished:
        wanted = _updated(stored or {}, offered, (labels.TTL_AFTER_FINISHED,), knows_namespace)
    else:
        kept = _from_earlier_release(job, flags) if stored is None else stored
        wanted = _updated(kept, offered, _changeable(job, offered), knows_namespace)
    if stored is None:
        return wanted if (wanted or flags) and not job.status.finished else None
    return None if wanted == stored else wanted


def _changeable(job: Job, offered: Defaults) -> tuple[str, ...]:
    """Under `recovery: auto`, taking these away would turn on a hang timeout, or shorten one."""
    implied = (labels.AGENT, labels.HANG_TIMEOUT) if job.recovery.handling.retries_by_cause else ()
    values = values_of(offered) if implied else {}
    frozen = [key for key in implied if key not in values or values[key] is True]
    return tuple(key for key in (*_HARMLESS, *_TIME_LIMITS) if key not in frozen)


def _from_earlier_release(job: Job, flags: Mapping[str, str]) -> Defaults:
    """That release applied its flags without storing them. The job has run under those."""
    was_ours = job.state != JobState(VERSION, job.metadata.uid) or job.status.holds(Phase.SUSPENDED)
    return {key: Default(text, Source.FLAG) for key, text in flags.items()} if was_ours else {}


def _updated(
    kept: Defaults, offered: Defaults, keys: tuple[str, ...], knows_namespace: bool
) -> Defaults:
    if kept == offered:
        return kept
    result, old, new = dict(kept), values_of(kept), values_of(offered)
    for key in keys:
        if key in kept and kept[key].source is Source.NAMESPACE and not knows_namespace:
            continue
        if key in _HARMLESS or _is_raised(old.get(key), new.get(key)):
            result.pop(key, None)
            result |= {key: offered[key]} if key in offered else {}
    return result


def _is_raised(old: float | str | None, new: float | str | None) -> bool:
    """None is no limit. An `auto` may be shorter or longer than any duration."""
    if old is None or new is None:
        return old is not None
    return AUTO not in (old, new) and float(new) > float(old)
