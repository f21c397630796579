"""Brings a job's stored state up to date: results, charges against backoffLimit, and back-off.

The state is stored before any step that depends on it. A pod is therefore charged before it is
deleted, and a crash in between charges it neither twice nor not at all.
"""

from dataclasses import dataclass
from datetime import datetime
from itertools import islice

from msgspec.structs import replace

from controller.lifecycle.census import Census, launcher_role
from controller.lifecycle.fates import Fate
from controller.lifecycle.incidents import Incident, deletion_of, ending_of
from controller.lifecycle.observation import Observation
from controller.lifecycle.plan import Notice, Timer
from controller.model.job import Duty, RestartPolicy
from controller.model.objects import Pod
from controller.model.state import JobState, format_indexes, parse_indexes, short_uid
from controller.model.text import shorten
from controller.model.times import LONG_AGO, NEVER, after

FIRST_BACKOFF_SECONDS = 1
MAX_BACKOFF_SECONDS = 60
# After this long without an incident, the next is not taken for a result of the last.
QUIET_SECONDS = 600
# Keeps the annotation small. More pods are replaced in turns; more pods' restarts count only
# while the pod exists.
MAX_TRACKED_PODS = 500


@dataclass(frozen=True, slots=True)
class Account:
    state: JobState
    # Restarts and replacements so far, with the replacements that are now due.
    spent: int
    # Whether a container was restarted in place since the state was stored.
    restarted: bool
    # What is new since then, in order.
    incidents: list[Incident]
    replacements: int
    notices: list[Notice]

    def exceeds(self, limit: int) -> bool:
        """N allows N replacements. A restart in place trips it at N, as in a batch Job."""
        return self.spent > limit or (self.restarted and self.spent >= limit)


def settle(seen: Observation, census: Census) -> Account:
    job, old = seen.job, seen.job.state
    main = job.kind.main_container
    present = {short_uid(pod.uid) for pod in seen.pods.values()}
    if seen.launcher:
        present.add(short_uid(seen.launcher.uid))

    restarts = {uid: number for uid, number in old.restarts.items() if uid in present}
    charges = old.charges + sum(old.restarts.values()) - sum(restarts.values())
    restarted = []
    for pod, number in _restarts_in_place(seen, census):
        if number > restarts.get(short_uid(pod.uid), 0):
            restarts[short_uid(pod.uid)] = number
            restarted.append(pod)
    if seen.launcher and seen.launcher.status.failed:
        # The Job counts these. We keep the count in case that Job is ever replaced.
        restarts[short_uid(seen.launcher.uid)] = seen.launcher.status.failed

    retiring = dict.fromkeys(uid for uid in old.retiring if uid in present)
    due = [
        (replica.pod, replica.fate is Fate.RETRY)
        for replica in census.replicas
        if replica.pod and replica.fate in (Fate.RETRY, Fate.RETRY_FREE)
        if short_uid(replica.pod.uid) not in retiring
    ]
    taken = due[: max(0, MAX_TRACKED_PODS - len(retiring))]
    retired = [pod for pod, _ in taken]

    incidents = sorted(
        [
            *(ending_of(pod, main) for pod in (*restarted[:MAX_TRACKED_PODS], *retired)),
            *(deletion_of(seen.pods.get(pod.name, pod)) for pod in seen.lost),
            *_launcher_incidents(seen),
        ]
    )
    state = replace(
        old,
        ran=old.ran or _all_started(seen, census),
        succeeded=_succeeded(seen, census),
        disrupted_launcher=short_uid(seen.launcher.uid)
        if seen.launcher and seen.launcher_was_disrupted
        else "",
        charges=charges + sum(charged for _, charged in taken),
        restarts=dict(islice(restarts.items(), MAX_TRACKED_PODS)),
        retiring=(*retiring, *(short_uid(pod.uid) for pod in retired)),
    )
    tracked_restart = any(short_uid(pod.uid) in state.restarts for pod in restarted)
    if retired or seen.lost or tracked_restart or (incidents and not restarted):
        state = _note(state, incidents, seen.now, back_off=bool(retired or seen.lost))
    return Account(
        state=state,
        spent=charges + sum(restarts.values()) + sum(charged for _, charged in due),
        restarted=bool(restarted),
        incidents=incidents,
        replacements=len(retired) + len(seen.lost),
        notices=_exit_notices(seen, census, retired),
    )


def start_afresh(state: JobState) -> JobState:
    """After a suspension every replica runs again. What was spent stays spent."""
    return JobState(
        state.version,
        state.uid,
        ran=state.ran,
        charges=state.charges,
        restarts=state.restarts,
        disrupted_launcher=state.disrupted_launcher,
    )


def may_replace(state: JobState, timer: Timer) -> bool:
    """Whether the back-off is over. One that is too long to be ours never holds a job."""
    if state.retry_at is None or state.retry_at > after(timer.now, MAX_BACKOFF_SECONDS):
        return True
    return timer.passed(state.retry_at)


def recent_first_incident(state: JobState, now: datetime) -> str:
    """What the present trouble began with; empty after a quiet spell."""
    recent = now < after(state.last_incident_at or LONG_AGO, QUIET_SECONDS)
    return state.first_incident if recent else ""


def _note(state: JobState, incidents: list[Incident], now: datetime, *, back_off: bool) -> JobState:
    first = recent_first_incident(state, now)
    # A node's clock may be ahead of ours, and the incident must not look new in the next pass.
    latest = max([now, *(each.at for each in incidents if each.at != NEVER)])
    state = replace(
        state,
        first_incident=first or shorten(incidents[0].text, 800),
        last_incident_at=latest.replace(microsecond=0),
        backoff_round=state.backoff_round if first else 0,
    )
    # Pods that end during one back-off share it: a whole gang that dies is one round.
    if back_off and may_replace(state, Timer(now)):
        delay = min(FIRST_BACKOFF_SECONDS * 2 ** min(state.backoff_round, 16), MAX_BACKOFF_SECONDS)
        state = replace(state, backoff_round=state.backoff_round + 1, retry_at=after(now, delay))
    return state


def _restarts_in_place(seen: Observation, census: Census) -> list[tuple[Pod, int]]:
    wait = seen.job.kind.master_wait(seen.job)
    ours = wait.containers if wait else ()
    return [
        (pod, sum(status.restart_count for status in pod.statuses if status.name not in ours))
        for replica in census.replicas
        if (pod := replica.pod) and replica.role.rule.duty is Duty.TASK
        if replica.role.restart_policy is not RestartPolicy.NEVER
    ]


def _launcher_incidents(seen: Observation) -> list[Incident]:
    """Kept because a Job that gives up deletes its pod, and with it the only record of why."""
    noted = seen.job.state.last_incident_at or LONG_AGO
    endings = (
        ending_of(pod, seen.job.kind.main_container)
        for pod in seen.launcher_pods
        if any(status.last_exit and status.last_exit.exit_code for status in pod.statuses)
    )
    return [incident for incident in endings if noted < incident.at < NEVER]


def _all_started(seen: Observation, census: Census) -> bool:
    launcher = launcher_role(seen.job)
    return (
        bool(seen.pods or seen.launcher_pods)
        and (launcher is None or census.progress.up(launcher.name))
        and all(each.fate in (Fate.RUNNING, Fate.SUCCEEDED) for each in census.replicas)
    )


def _succeeded(seen: Observation, census: Census) -> dict[str, str]:
    current = {name: format_indexes(each) for name, each in census.progress.succeeded.items()}
    # A scale-down forgets results. A bad edit must not.
    return {**seen.job.state.succeeded, **current} if seen.job.faults else current


def _exit_notices(seen: Observation, census: Census, retired: list[Pod]) -> list[Notice]:
    known = {name: parse_indexes(text) for name, text in seen.job.state.succeeded.items()}
    exited = [
        replica.pod
        for replica in census.replicas
        if replica.pod and replica.fate in (Fate.SUCCEEDED, Fate.FAILED)
        if replica.index not in known.get(replica.role.name, ())
    ]
    return [
        Notice("Normal", "ExitedWithCode", f"Pod {pod.name} exited with code {exit_.exit_code}")
        for pod in (*retired, *exited)
        if (exit_ := pod.main_status(seen.job.kind.main_container).state.terminated)
    ]
