"""What we must remember of a job once its pods are gone, split by how long each part lasts.

It is stored in the annotation `trainwarden.io/state`, because Kubeflow's CRDs prune unknown fields
from the status. Later releases must read what this one wrote: give a new field a default, and never
change a field's stored name or its meaning.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from enum import StrEnum
from itertools import groupby
from typing import Annotated, Any, Self

import msgspec
from msgspec import field
from msgspec.structs import replace

from controller.api.cause import Ending, Hint, Incident, Loss, Outcome, Remark, RootCause
from controller.api.devices import Devices
from controller.api.history import History
from controller.api.objects import Stored
from controller.api.pace import Pauses
from controller.api.pod import Pod
from controller.api.progress import Progress
from controller.api.recovery import Defaults, RecoveryPolicy
from controller.api.saves import Save
from controller.api.schema import MAX_REPLICAS
from controller.api.status import Condition
from controller.api.times import AwareTime

VERSION = 1
MAX_BY_UID = 500

_Count = Annotated[int, msgspec.Meta(ge=0)]
# Numbers for many pods in little room: by the stem of the pod's name and then by the number,
# the indexes that have it, as in {"j-worker": {"2": "0-3,7"}}.
CountsByIndex = dict[str, dict[_Count, str]]
_RANGE = re.compile(r"([0-9]{1,9})(?:-([0-9]{1,9}))?")


class StopReason(StrEnum):
    """Why all of an attempt's pods are stopped."""

    # A failure under `restart-scope: job`, or a role's failure in a TrainJob.
    FAILURE = "Failure"
    ROLE_FAILURE = "RoleFailure"
    # The lead replica has exited because it lost a peer.
    VOID_EXIT = "VoidExit"
    # The ranks have not trained together since one of them restarted.
    RANKS_APART = "RanksApart"
    REQUEST = "Request"
    BAD_NODE = "BadNode"
    RESIZE = "Resize"
    QUOTA = "Quota"
    NO_SHELL = "NoShell"
    # No attempt follows these by itself.
    SUSPEND = "Suspend"
    CANCEL = "Cancel"
    DEADLINE = "Deadline"

    @property
    def restarts(self) -> bool:
        return self not in (StopReason.SUSPEND, StopReason.CANCEL, StopReason.DEADLINE)


class Active(Stored, frozen=True):
    """The attempt's pods are starting or running."""


class Settling(Stored, frozen=True):
    """A failure will end the attempt at `until`, unless an earlier one is reported by then."""

    failure: Outcome
    until: AwareTime | None = None


class Confirming(Stored, frozen=True):
    """An exit 0 has ended the training, and its peers have yet to show that they were alive."""

    exit: Outcome
    # When we saw it.
    since: AwareTime
    # When that run began and ended, on the API server's clock.
    began_at: AwareTime | None = None
    ended_at: AwareTime | None = None
    # When a pass first found that the answers were late.
    overdue_since: AwareTime | None = None


class Stopping(Stored, frozen=True):
    """The attempt is over, and its pods have yet to stop."""

    reason: StopReason = StopReason.FAILURE
    # If pods may stay for the next attempt: since when their agents are stopping their processes,
    # or since when they are being parked.
    in_place_since: AwareTime | None = None
    parking_since: AwareTime | None = None


AttemptPhase = Active | Settling | Confirming | Stopping


class RestartScope(StrEnum):
    CONTAINER = "Container"
    POD = "Pod"
    JOB = "Job"
    JOB_IN_PLACE = "JobInPlace"


class Restart(Stored, frozen=True):
    time: AwareTime
    # The incident in words, for the annotation that users read.
    cause: str
    # True if it counted towards backoffLimit.
    charged: bool
    outcome: Outcome | None = None
    # An earlier failure that this restart answers, but that has been counted already.
    follows: Outcome | None = None
    note: str = ""
    # None in what an earlier release stored.
    scope: RestartScope | None = None

    @property
    def incident(self) -> Incident:
        outcome = self.outcome or self.follows
        return Incident(outcome, self.note if outcome else self.cause, self.time)


class UnshownStatus(Stored, frozen=True):
    """The part of a job's status for which its API has no place."""

    conditions: tuple[Condition, ...] = ()
    # None means the time of the job's creation.
    start_time: str | None = None


class HeldEnding(Stored, frozen=True):
    """What the status is to say once the launcher has stopped."""

    conditions: tuple[Condition, ...]
    completion_time: str | None


class Rejoin(Stored, frozen=True):
    """A job that has lost a replica, and has not been seen to train since."""

    loss: Incident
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


class StalledRank(Stored, frozen=True):
    """The rank that the agents showed the others to be waiting for."""

    replica: str
    pod: str
    node: str
    # The stall in the agents' words, which name the rank and its line.
    message: str
    # False if it was at work, as when it saves a checkpoint.
    is_idle: bool
    named_at: AwareTime
    # When the agents stopped showing that stall.
    over_at: AwareTime | None = None
    rank: int | None = None


class Wait(Stored, frozen=True):
    """The hint for a job that is blocked with `reason`, or that is only suspended."""

    hint: Hint
    reason: str = ""


class Lifetime(Stored, frozen=True):
    """What outlasts restarts and suspensions."""

    # True once every replica has started, which shows that the spec was good.
    ran: bool = False
    # The part of backoffLimit spent on replaced pods, and on the restarts of pods that are gone.
    counted_failures: _Count = field(default=0, name="charges")
    # The container restarts of pods that still exist, by `short_uid` and then, for the pods that
    # do not fit, by index. They move to `counted_failures` when the pod goes.
    container_restarts: dict[str, _Count] = field(default_factory=dict, name="restarts")
    more_container_restarts: CountsByIndex = field(default_factory=dict, name="moreRestarts")
    # For roles with limits of their own: how much of its backoffLimit each has spent, and how
    # much of maxRestarts their failures have spent.
    role_charges: dict[str, _Count] = field(default_factory=dict)
    job_restarts: _Count = 0
    # By role, how much each replica has spent of a limit per index.
    index_charges: CountsByIndex = field(default_factory=dict)
    # Under `recovery: auto`: the furthest step at which the job has failed, and its failures since
    # it got that far.
    furthest_failure: _Count = 0
    fruitless_failures: _Count = 0
    # The job's very first failure that was retried.
    first_failure: Incident | None = None
    # Restarts of every sort, free ones too, and the latest few.
    restart_count: _Count = 0
    recent_restarts: tuple[Restart, ...] = ()
    # How often all pods were replaced although no failure policy asked for that.
    reruns: _Count = 0
    # How many failures have had a root cause.
    root_causes: _Count = 0
    # The longest silence that the job has come back from, in seconds, if that was long.
    longest_silence: _Count = 0
    # For `hang-timeout: auto`.
    pauses: Pauses = Pauses()
    # True if the agents gave no stacks at the latest stall, so that any kept ones are older.
    lacks_stacks: bool = False
    suspect_nodes: tuple[SuspectNode, ...] = ()
    history: History = History()
    # None until a release that stores defaults has written the state.
    defaults: Defaults | None = None
    # The token of the latest request for a restart that we have answered.
    restart_request: str = ""
    held_ending: HeldEnding | None = None
    progress: Progress = Progress()
    latest_save: Save | None = None
    devices: Devices = Devices()

    def restarts_of(self, pods: Iterable[Pod]) -> tuple[dict[str, int], int]:
        return unpack_counts(self.container_restarts, self.more_container_restarts, pods)

    def charges_by_index(self, role_name: str) -> Counter[int]:
        stored = self.index_charges.get(role_name, {}).items()
        return Counter({index: number for number, text in stored for index in parse_indexes(text)})


class Run(Stored, frozen=True):
    """What outlasts restarts, and is reset when the job resumes from a suspension."""

    # It shapes the pods, so it changes only while the job has none.
    handling: RecoveryPolicy = RecoveryPolicy()
    # The pods whose end is already counted and that have yet to go, stored like container restarts.
    counted_pods: tuple[str, ...] = field(default=(), name="retiring")
    more_counted_pods: CountsByIndex = field(default_factory=dict, name="moreRetiring")
    # Rounds of replacement without a quiet spell between them, and when the last one may proceed.
    backoff_round: _Count = 0
    retry_at: AwareTime | None = None
    # The first thing that went wrong since the last quiet spell, and when the latest thing did.
    first_incident: Incident | None = field(default=None, name="troubleBeganWith")
    last_incident_at: AwareTime | None = None
    # The cause of the latest failure, if the logs showed one.
    root_cause: RootCause | None = None
    # True if the job has run, but not since its last suspension or job restart.
    starting_again: bool = field(default=False, name="reforming")
    # The time from which a start timeout counts.
    starting_since: AwareTime | None = field(default=None, name="formingSince")
    # When each role that has a deadline of its own got its first pod.
    role_starts: dict[str, AwareTime] = field(default_factory=dict)
    # When the latest lost replica stopped.
    lost_at: AwareTime | None = None
    rejoin: Rejoin | None = None
    # Rounds of replacement for pods that a kubelet rejected, since every replica last started.
    rejection_rounds: _Count = 0
    # True if an image turned out to lack the agent's shell, or the agent's ConfigMap was refused.
    lacks_agent: bool = field(default=False, name="lacksShell")
    # What the agents say of the rank that the others keep waiting for, and its replica.
    slow_rank: str = ""
    slow_replica: str = ""
    # The `BlindSpot`s of its hang detection.
    blind_spots: tuple[str, ...] = ()
    # True if pods only prefer other nodes to the avoided ones, since no other had room.
    avoids_loosely: bool = False
    # The nodes that it has left because they are about to be removed or repaired. True for those
    # that new pods have to rule out, since no taint keeps them away.
    leaving_nodes: dict[str, bool] = field(default_factory=dict)
    # What is amiss although it blocks nothing.
    warnings: tuple[Remark, ...] = ()
    wait: Wait | None = None
    unshown: UnshownStatus = UnshownStatus()


class Attempt(Stored, frozen=True):
    """What is reset when the whole job restarts."""

    number: _Count = field(default=1, name="attempt")
    # Per role, the indexes that have succeeded, as in "0-3,7".
    succeeded: dict[str, str] = field(default_factory=dict)
    # Per role, the indexes that have used up their own retries, and the first such failure.
    abandoned: dict[str, str] = field(default_factory=dict)
    first_abandoned: dict[str, Incident] = field(default_factory=dict)
    # Per role, the indexes whose pods were pending or running. It shows which vanished unseen.
    live: dict[str, str] = field(default_factory=dict)
    # Per role, the indexes that were lost during the lead replica's run and have not ended well
    # since.
    lost: dict[str, str] = field(default_factory=dict)
    # The details of the latest of those losses.
    losses: tuple[Loss, ...] = ()
    # That run of the lead replica, as `short_uid/restart count`.
    lead_run: str = ""
    stalled_rank: StalledRank | None = None


class JobState(msgspec.Struct, frozen=True):
    version: int
    # The job's UID. A copy of the job carries the annotation along, and must start afresh.
    uid: str
    lifetime: Lifetime = Lifetime()
    run: Run = Run()
    attempt: Attempt = Attempt()
    # Only `lifecycle/attempts.py` changes it.
    phase: AttemptPhase = Active()
    ending: Ending | None = None

    def with_lifetime(self, **changes: Any) -> Self:
        return replace(self, lifetime=replace(self.lifetime, **changes))

    def with_run(self, **changes: Any) -> Self:
        return replace(self, run=replace(self.run, **changes))

    def with_attempt(self, **changes: Any) -> Self:
        return replace(self, attempt=replace(self.attempt, **changes))

    @property
    def stopping(self) -> Stopping | None:
        return self.phase if isinstance(self.phase, Stopping) else None

    @property
    def restarting(self) -> bool:
        """True if the attempt is stopping so that another can begin."""
        return isinstance(self.phase, Stopping) and self.phase.reason.restarts

    @property
    def settling(self) -> Settling | None:
        return self.phase if isinstance(self.phase, Settling) else None

    @property
    def confirming(self) -> Confirming | None:
        return self.phase if isinstance(self.phase, Confirming) else None

    @property
    def is_saving(self) -> bool:
        """True while a stop waits for the ranks to save."""
        save = self.lifetime.latest_save
        return save is not None and save.before_stop and save.result is None

    @property
    def latest_restart(self) -> Restart | None:
        return next(reversed(self.lifetime.recent_restarts), None)

    @property
    def avoided_nodes(self) -> list[str]:
        return sorted(node.name for node in self.lifetime.suspect_nodes if node.is_avoided)

    @property
    def marks_pods(self) -> bool:
        """True if new pods carry the number of their attempt."""
        return self.run.handling.managed or self.lifetime.reruns > 0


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


def format_by_role(indexes: Mapping[str, Collection[int]]) -> dict[str, str]:
    return {name: format_indexes(each) for name, each in indexes.items() if each}


def format_by_count(counts: Mapping[int, int]) -> dict[int, str]:
    """From a number for each index, the indexes that have each number."""
    numbers = sorted(set(counts.values()))
    return {n: format_indexes(index for index in counts if counts[index] == n) for n in numbers}


def parse_by_role(texts: Mapping[str, str]) -> defaultdict[str, set[int]]:
    return defaultdict(set, {name: parse_indexes(text) for name, text in texts.items()})


def pack_counts(counts: Iterable[tuple[Pod, int]]) -> tuple[dict[str, int], CountsByIndex]:
    """Stores a number for each of up to 10,000 pods in an annotation of limited size.

    The first few hundred are stored by UID, and the rest by the index in their names. An index
    identifies a pod because we store that the last pod has gone before we create the next.
    """
    by_uid: dict[str, int] = {}
    indexes: dict[str, dict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
    for pod, number in counts:
        if len(by_uid) >= MAX_BY_UID and (slot := _slot(pod)):
            indexes[slot[0]][number].append(slot[1])
        else:
            by_uid[short_uid(pod.uid)] = number
    return by_uid, {
        stem: {number: format_indexes(each) for number, each in numbers.items()}
        for stem, numbers in indexes.items()
    }


def unpack_counts(
    by_uid: Mapping[str, int], by_index: CountsByIndex, pods: Iterable[Pod]
) -> tuple[dict[str, int], int]:
    """The numbers of these pods by their whole UID, and the sum for all other pods.

    Of two pods with one name, the older must come first.
    """
    unclaimed: dict[object, int] = dict(by_uid.items())
    for stem, numbers in by_index.items():
        for number, text in numbers.items():
            unclaimed |= {(stem, index): number for index in parse_indexes(text)}
    counts = {}
    for pod in pods if unclaimed else ():
        if number := unclaimed.pop(short_uid(pod.uid), 0) or unclaimed.pop(_slot(pod), 0):
            counts[pod.uid] = number
    return counts, sum(unclaimed.values())


def _slot(pod: Pod) -> tuple[str, int] | None:
    stem, _, digits = pod.name.rpartition("-")
    # A Job ends its pods' names in random characters, which may all be digits.
    return (stem, int(digits)) if digits.isdecimal() and pod.owner.kind != "Job" else None
