"""What we must remember of a job once its pods are gone: the `trainwarden.io/state` annotation.

It is an annotation because Kubeflow's CRDs prune unknown fields from the status. Later releases
must read what this one wrote: add fields with defaults, and never change one's meaning.
"""

import re
from collections.abc import Iterable
from contextlib import suppress
from itertools import groupby, starmap
from typing import Annotated, Any

import msgspec

from controller.api import labels
from controller.api.defaults import Defaults
from controller.api.history import History
from controller.api.limits import MAX_REPLICAS
from controller.api.outcome import Loss, Outcome
from controller.api.recovery import Handling
from controller.api.root_cause import RootCause
from controller.api.status import Condition
from controller.api.stored import Stored
from controller.api.times import AwareTime

VERSION = 1

_Count = Annotated[int, msgspec.Meta(ge=0)]
# Numbers for many pods in little room: by the stem of the pod's name and then by the number,
# the indexes that have it, as in {"j-worker": {"2": "0-3,7"}}.
CountsByIndex = dict[str, dict[_Count, str]]
_RANGE = re.compile(r"([0-9]{1,9})(?:-([0-9]{1,9}))?")


class Restart(msgspec.Struct, frozen=True, omit_defaults=True):
    time: AwareTime
    cause: str
    # True if it counted towards backoffLimit.
    charged: bool
    outcome: Outcome | None = None


class UnshownStatus(Stored, frozen=True):
    """The part of a job's status for which its API has no place."""

    conditions: tuple[Condition, ...] = ()
    # None means the time of the job's creation.
    start_time: str | None = None


class HeldEnding(Stored, frozen=True):
    """What the status is to say once the launcher has stopped."""

    conditions: tuple[Condition, ...]
    completion_time: str | None


class Confirmation(Stored, frozen=True):
    """The exit 0 that ends a job's training, while its peers have yet to bear it out."""

    exit: Outcome
    # When we saw it.
    since: AwareTime
    # When that run began and ended, on the API server's clock.
    began_at: AwareTime | None = None
    ended_at: AwareTime | None = None


class Rejoin(Stored, frozen=True):
    """A job that has lost a replica, and has not been seen to train since."""

    cause: str
    since: AwareTime
    # True if the command or a log shows that the ranks need each other.
    is_coupled: bool = False
    prints_steps: bool = False
    # True if a rank has exited with 0 at the moment of the loss, or may have.
    is_deserted: bool = False


class SuspectNode(Stored, frozen=True):
    name: str
    # When it was last to blame, and what for.
    at: AwareTime
    why: str
    # False after one failure of unknown cause, which may be chance.
    is_avoided: bool = True


class JobState(msgspec.Struct, frozen=True, rename="camel", omit_defaults=True):
    version: int
    # The job's UID. A copy of the job carries the annotation along, and must start afresh.
    uid: str
    # True once every replica has started, which shows that the spec was good.
    ran: bool = False
    # Per role, the indexes that succeeded in this attempt, as in "0-3,7".
    succeeded: dict[str, str] = {}
    # The part of backoffLimit spent on replaced pods, and on the restarts of pods that are gone.
    charges: _Count = 0
    # Restarts of pods that still exist, by `short_uid`. They move to `charges` when the pod goes.
    restarts: dict[str, _Count] = {}
    # Pods whose end is already recorded and that have yet to go, by `short_uid`.
    retiring: tuple[str, ...] = ()
    # The pods that do not fit in those two.
    more_restarts: CountsByIndex = {}
    more_retiring: CountsByIndex = {}
    # The `short_uid` of a launcher Job that had a pod disrupted, which it counts as a failure.
    disrupted_launcher: str = ""
    # Rounds of replacement without a quiet spell between them, and when the last one may proceed.
    backoff_round: _Count = 0
    retry_at: AwareTime | None = None
    # The first thing that went wrong since the last quiet spell, and when the latest thing did.
    first_incident: str = ""
    last_incident_at: AwareTime | None = None
    # The job's very first failure that was retried. It outlasts quiet spells and suspensions.
    first_failure: str = ""
    # Restarts of every sort, free ones too, and the latest few.
    restart_count: _Count = 0
    recent_restarts: tuple[Restart, ...] = ()
    # The present attempt: its number, and how it handles failures.
    attempt: _Count = 1
    handling: Handling = Handling()
    # Per role, the indexes whose pods were pending or running. It shows which vanished unseen.
    live: dict[str, str] = {}
    # True if the attempt is over, and its pods have yet to go.
    restarting: bool = False
    # True if the job has run, but not since its last suspension or job restart.
    starting_again: bool = msgspec.field(default=False, name="reforming")
    # The time from which a start timeout counts.
    starting_since: AwareTime | None = msgspec.field(default=None, name="formingSince")
    # The failure that will end the attempt at `settle_at`, unless an earlier one is reported.
    cause: Outcome | None = None
    settle_at: AwareTime | None = None
    # Per role, the indexes that were lost during the lead replica's run and have not ended well
    # since. Then the latest of those losses, and that run as `short_uid/restart count`.
    lost: dict[str, str] = {}
    losses: tuple[Loss, ...] = ()
    lead_run: str = ""
    confirming: Confirmation | None = None
    # When the latest lost replica stopped.
    lost_at: AwareTime | None = None
    rejoin: Rejoin | None = None
    # While `restarting`: since when pods are being parked, if they may keep their volumes.
    parking_since: AwareTime | None = None
    # How often all pods were replaced for a reason other than a failure, such as that exit.
    reruns: _Count = 0
    # The cause of the latest failure if the logs showed one, and how many there have been.
    root_cause: RootCause | None = None
    root_causes: _Count = 0
    # The longest silence that the job has come back from, in seconds, if that was long.
    longest_silence: _Count = 0
    # For roles with limits of their own: how much of its backoffLimit each has spent, when each
    # that has a deadline got its first pod, and how often their failures have restarted the job
    # at a charge.
    role_charges: dict[str, _Count] = {}
    role_starts: dict[str, AwareTime] = {}
    job_restarts: _Count = 0
    unshown: UnshownStatus = UnshownStatus()
    # While `restarting`: since when its processes have been told to stop, if their pods may stay.
    barrier_since: AwareTime | None = None
    # True if an image turned out to lack the shell that the agent needs.
    lacks_shell: bool = False
    # What the agents say of the rank that the others keep waiting for.
    slow_rank: str = ""
    suspect_nodes: tuple[SuspectNode, ...] = ()
    # True if pods only prefer other nodes to the avoided ones, since no other had room.
    avoids_loosely: bool = False
    history: History = History()
    # None if this release has yet to store the job's state.
    defaults: Defaults | None = None
    # The end of the latest value of the restart annotation that we have dealt with.
    restart_request: str = ""
    held_ending: HeldEnding | None = None

    @property
    def avoided_nodes(self) -> list[str]:
        return sorted(node.name for node in self.suspect_nodes if node.is_avoided)

    @property
    def marks_pods(self) -> bool:
        """True if new pods carry the number of their attempt."""
        return self.handling.managed or self.reruns > 0

    def encode(self, over: str = "") -> str:
        """Keeps what a later release wrote in `over`, except under the keys that we changed."""
        ours: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(self))
        stored = _stored_keys(over, self.uid)
        read = msgspec.json.decode(msgspec.json.encode(read_state(over, self.uid)))
        unchanged = (key for key in stored if read.get(key) == ours.get(key))
        kept = {key: stored[key] for key in unchanged if not _is_damage(key, stored[key])}
        return msgspec.json.encode(ours | kept).decode()

    def annotations(self, over: str) -> dict[str, str | None]:
        """The annotations to store, as a merge patch."""
        causes = [Restart(each.time, each.cause, each.charged) for each in self.recent_restarts]
        has_any = self.restart_count > 0
        return {
            labels.STATE: self.encode(over),
            labels.RESTART_COUNT: str(self.restart_count) if has_any else None,
            labels.RESTART_CAUSES: msgspec.json.encode(causes).decode() if has_any else None,
        }


_KEYS = frozenset(JobState.__struct_encode_fields__)


def read_state(text: str, job_uid: str) -> JobState:
    """Never raises. A value that cannot be read costs only its own key.

    Of a later version, only the number is read. The caller must then leave the job alone.
    """
    with suppress(msgspec.DecodeError, RecursionError):
        state = msgspec.json.decode(text, type=JobState)
        if (state.version, state.uid) == (VERSION, job_uid):
            return state
    stored = _stored_keys(text, job_uid)
    if stored.get("version", VERSION) > VERSION:
        return JobState(stored["version"], job_uid)
    readable = {"version": VERSION, "uid": job_uid}
    for key in _KEYS & stored.keys():
        with suppress(msgspec.ValidationError):
            msgspec.convert(readable | {key: stored[key]}, JobState, str_keys=True)
            readable[key] = stored[key]
    return msgspec.convert(readable, JobState, str_keys=True)


def is_damaged(text: str, job_uid: str) -> bool:
    """True if the text has a value that no release can have written, and so needs rewriting."""
    return any(starmap(_is_damage, _stored_keys(text, job_uid).items()))


def _is_damage(key: str, value: object) -> bool:
    return key in _KEYS and isinstance(value, int) and value < 0


def _stored_keys(text: str, job_uid: str) -> dict[str, Any]:
    """Empty if the text is no state, or is another job's."""
    try:
        stored = msgspec.json.decode(text, type=dict[str, Any])
    except (msgspec.DecodeError, RecursionError):
        return {}
    version = stored.get("version")
    is_ours = type(version) is int and version >= VERSION and stored.get("uid", job_uid) == job_uid
    return stored if is_ours and (version != VERSION or "uid" in stored) else {}


def short_uid(uid: str) -> str:
    """The end of a UID, which is enough to tell one job's pods apart."""
    return uid[-12:]


def format_indexes(indexes: Iterable[int]) -> str:
    ranges = []
    for _, pairs in groupby(enumerate(sorted(indexes)), lambda pair: pair[1] - pair[0]):
        run = [index for _, index in pairs]
        ranges.append(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]))
    return ",".join(ranges)


def parse_indexes(text: str) -> set[int]:
    """Anyone who may edit the job may edit this text, so its cost is bounded whatever it says."""
    indexes: set[int] = set()
    unread = 0
    for first, last in _RANGE.findall(text):
        end = min(int(last or first) + 1, MAX_REPLICAS)
        indexes.update(range(max(int(first), unread), end))
        unread = max(unread, end)
    return indexes
