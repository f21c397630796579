"""Reads and writes a job's state as version 1 of `trainwarden.io/state`: one flat JSON object.

Anyone who may edit the job may edit the annotation, and a later release may have added keys. So a
value that cannot be read costs only its own key, and unknown keys are written back.
"""

from itertools import starmap
from typing import Any, TypeVar

import msgspec
from msgspec.structs import replace

from controller.api import labels
from controller.api.cause import Ending, Incident, Outcome
from controller.api.objects import Stored
from controller.api.state import (
    VERSION,
    Active,
    Attempt,
    AttemptPhase,
    Confirming,
    JobState,
    Lifetime,
    Restart,
    Run,
    Settling,
    Stopping,
    StopReason,
)
from controller.api.status import converted
from controller.api.times import AwareTime

_Part = TypeVar("_Part", bound=Stored)


class _OtherKeys(Stored, frozen=True):
    """The attempt's phase, and whatever else belongs to no part of the state."""

    restarting: bool = False
    stop_reason: StopReason = StopReason.FAILURE
    barrier_since: AwareTime | None = None
    parking_since: AwareTime | None = None
    cause: Outcome | None = None
    settle_at: AwareTime | None = None
    confirming: Confirming | None = None
    ending: Ending | None = None
    # An earlier release stored only these words for the first incident.
    first_incident: str = ""


_PARTS = (Lifetime, Run, Attempt, _OtherKeys)
_KEYS = frozenset(key for part in _PARTS for key in part.__struct_encode_fields__)


def read_state(text: str, job_uid: str) -> JobState:
    """Never raises. Of a later version only the number is read, and the job must be left alone."""
    stored = _stored_keys(text, job_uid)
    if stored.get("version") != VERSION:
        return JobState(stored.get("version", VERSION), job_uid)
    run, other = _read(stored, Run), _read(stored, _OtherKeys)
    if other.first_incident:
        run = replace(run, first_incident=Incident(note=other.first_incident))
    parts = _read(stored, Lifetime), run, _read(stored, Attempt)
    return JobState(VERSION, job_uid, *parts, _phase_in(other), other.ending)


def encode_state(state: JobState, over: str = "") -> str:
    """Keeps what a later release wrote in `over`, except under the keys that we changed."""
    other = replace(_keys_of(state.phase), ending=state.ending)
    ours = _flat(state.lifetime, state.run, state.attempt, other)
    stored = _stored_keys(over, state.uid)
    read = _flat(*(_read(stored, part) for part in _PARTS))
    unchanged = (key for key in stored if read.get(key) == ours.get(key))
    kept = {key: stored[key] for key in unchanged if not _is_damage(key, stored[key])}
    return msgspec.json.encode({"version": state.version, "uid": state.uid} | ours | kept).decode()


def annotations_of(state: JobState, over: str) -> dict[str, str | None]:
    """The annotations to store, as a merge patch."""
    count, recent = state.lifetime.restart_count, state.lifetime.recent_restarts
    causes = [Restart(e.time.replace(microsecond=0), e.cause, e.charged) for e in recent]
    return {
        labels.STATE: encode_state(state, over),
        labels.RESTART_COUNT: str(count) if count else None,
        labels.RESTART_CAUSES: msgspec.json.encode(causes).decode() if count else None,
    }


def is_damaged(text: str, job_uid: str) -> bool:
    """True if the text has a value that no release can have written, and so needs rewriting."""
    return any(starmap(_is_damage, _stored_keys(text, job_uid).items()))


def _is_damage(key: str, value: object) -> bool:
    return key in _KEYS and isinstance(value, int) and value < 0


def _phase_in(keys: _OtherKeys) -> AttemptPhase:
    reason = keys.stop_reason
    if keys.restarting:
        # An earlier release that ran in between keeps our last reason, which may be a suspension.
        reason = reason if reason.restarts else StopReason.FAILURE
        return Stopping(reason, keys.barrier_since, keys.parking_since)
    if keys.cause:
        return Settling(keys.cause, keys.settle_at)
    return keys.confirming or (Active() if reason.restarts else Stopping(reason))


def _keys_of(phase: AttemptPhase) -> _OtherKeys:
    match phase:
        case Stopping(reason, in_place_since, parking_since):
            return _OtherKeys(reason.restarts, reason, in_place_since, parking_since)
        case Settling(failure, until):
            return _OtherKeys(cause=failure, settle_at=until)
        case Confirming():
            return _OtherKeys(confirming=phase)
    return _OtherKeys()


def _flat(*parts: Stored) -> dict[str, Any]:
    objects = msgspec.json.decode(msgspec.json.encode(parts))
    return {key: value for each in objects for key, value in each.items()}


def _read(stored: dict[str, Any], part: type[_Part]) -> _Part:
    readable = (key for key in _KEYS & stored.keys() if converted({key: stored[key]}, part))
    return converted(stored, part) or converted({k: stored[k] for k in readable}, part) or part()


def _stored_keys(text: str, job_uid: str) -> dict[str, Any]:
    """Empty if the text is no state, or is another job's."""
    try:
        stored = msgspec.json.decode(text or "{}", type=dict[str, Any])
    except (msgspec.DecodeError, RecursionError):
        return {}
    version = stored.get("version")
    is_ours = type(version) is int and version >= VERSION and stored.get("uid", job_uid) == job_uid
    return stored if is_ours and (version != VERSION or "uid" in stored) else {}
