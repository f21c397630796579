"""Brings a job's stored state up to date: results, charges against backoffLimit, and back-off.

The state is stored before any step that depends on it. A pod is therefore charged before it is
deleted, and a crash in between charges it neither twice nor not at all.
"""

from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime
from itertools import islice

from msgspec.structs import replace

from controller.lifecycle import formation
from controller.lifecycle.census import Census
from controller.lifecycle.fates import Fate
from controller.lifecycle.incidents import Incident, ending_of
from controller.lifecycle.mishaps import Mishap, find_mishaps
from controller.lifecycle.observation import Observation
from controller.lifecycle.plan import Notice, Timer
from controller.model.job import Duty, RestartPolicy
from controller.model.objects import Pod
from controller.model.state import JobState, Restart, format_indexes, parse_indexes, short_uid
from controller.model.text import shorten
from controller.model.times import LONG_AGO, NEVER, after

FIRST_BACKOFF_SECONDS = 1
MAX_BACKOFF_SECONDS = 60
# After this long without an incident, the next is not taken for a result of the last.
QUIET_SECONDS = 600
# Keeps the annotation small. More pods are replaced in turns; more pods' restarts count only
# while the pod exists.
MAX_TRACKED_PODS = 500
MAX_RECENT_RESTARTS = 5


@dataclass(frozen=True, slots=True)
class Account:
    state: JobState
    # Restarts and replacements so far, with the replacements that are now due.
    spent: int
    # Whether a container was restarted in place since the state was stored.
    restarted: bool
    # What is new since then, in order.
    incidents: list[Incident]
    # Those of them that fail the job.
    fatal: list[Mishap]
    replacements: int
    notices: list[Notice]

    def exceeds(self, limit: int) -> bool:
        """N allows N replacements. A restart in place trips it at N, as in a batch Job."""
        return self.spent > limit or (self.restarted and self.spent >= limit)


def settle(seen: Observation, census: Census, timer: Timer) -> Account:
    job, old = seen.job, seen.job.state
    present = {short_uid(pod.uid) for pod in (*seen.pods.values(), *seen.launcher_pods)}
    if seen.launcher:
        present.add(short_uid(seen.launcher.uid))

    restarts = {uid: number for uid, number in old.restarts.items() if uid in present}
    charges = old.charges + sum(old.restarts.values()) - sum(restarts.values())
    restarted = []
    for pod, number in _restarts_in_place(seen, census):
        if number > restarts.get(short_uid(pod.uid), 0):
            restarts[short_uid(pod.uid)] = number
            restarted.append(pod)
    if seen.launcher and seen.launcher.status.failed and not old.handling.managed:
        # The Job counts these. We keep the count in case that Job is ever replaced.
        restarts[short_uid(seen.launcher.uid)] = seen.launcher.status.failed
    tracked = dict(islice(restarts.items(), MAX_TRACKED_PODS))

    mishaps = find_mishaps(seen, census, timer)
    due = [each for each in mishaps if each.verdict.fate is not Fate.FAILED]
    retiring = [uid for uid in old.retiring if uid in present]
    retired = [each for each in due if each.ended][: max(0, MAX_TRACKED_PODS - len(retiring))]
    taken = [*retired, *(each for each in due if not each.ended)]
    retired_pods = [each.ended for each in retired if each.ended]
    restarting = old.restarting or any(each.restarts_gang for each in taken)

    # Each is an incident, how many restarts it stands for, and whether those are charged.
    news = [(each.incident, 1, _is_charged(each)) for each in taken]
    for pod in restarted:
        if (uid := short_uid(pod.uid)) in tracked:
            incident = ending_of(pod, job.kind.main_container)
            news.append((incident, tracked[uid] - old.restarts.get(uid, 0), True))
    news += ((each, _launcher_retries(seen), True) for each in _launcher_incidents(seen))
    news.sort()

    state = replace(
        old,
        succeeded=_succeeded(seen, census),
        disrupted_launcher=short_uid(seen.launcher.uid)
        if seen.launcher and seen.launcher_was_disrupted
        else "",
        charges=charges + sum(map(_is_charged, taken)),
        restarts=tracked,
        retiring=(*retiring, *(short_uid(pod.uid) for pod in retired_pods)),
        restarting=restarting,
        live=_live(census) if old.handling.managed and not restarting else {},
    )
    incidents = [incident for incident, _, _ in news]
    if news:
        state = _note(_record(state, news, seen.now), incidents, seen.now, back_off=bool(taken))
    return Account(
        state=formation.follow(seen, census, state),
        spent=charges + sum(restarts.values()) + sum(map(_is_charged, due)),
        restarted=bool(restarted),
        incidents=incidents,
        fatal=[each for each in mishaps if each.verdict.fate is Fate.FAILED],
        replacements=len(taken),
        notices=_exit_notices(seen, census, retired_pods),
    )


def start_afresh(state: JobState) -> JobState:
    """After a suspension every replica runs again. What was spent stays spent."""
    return JobState(
        state.version,
        state.uid,
        ran=state.ran,
        reforming=state.ran,
        charges=state.charges,
        restarts=state.restarts,
        disrupted_launcher=state.disrupted_launcher,
        restart_count=state.restart_count,
        recent_restarts=state.recent_restarts,
        attempt=state.attempt + bool(state.live or state.restarting),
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


def _is_charged(mishap: Mishap) -> bool:
    return mishap.verdict.fate is Fate.RETRY


def _record(state: JobState, news: list[tuple[Incident, int, bool]], now: datetime) -> JobState:
    now = now.replace(microsecond=0)
    restarts = [
        Restart(incident.at if LONG_AGO < incident.at < now else now, _brief(incident), charged)
        for incident, number, charged in news[:MAX_RECENT_RESTARTS]
        if number
    ]
    return replace(
        state,
        restart_count=state.restart_count + sum(number for _, number, _ in news),
        recent_restarts=(*state.recent_restarts, *restarts)[-MAX_RECENT_RESTARTS:],
    )


def _brief(incident: Incident) -> str:
    return shorten(incident.text, 400)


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
        for pod in (() if seen.job.state.handling.managed else seen.launcher_pods)
        if any(status.last_exit and status.last_exit.exit_code for status in pod.statuses)
    )
    return [incident for incident in endings if noted < incident.at < NEVER]


def _launcher_retries(seen: Observation) -> int:
    """One if the launcher's Job will answer its latest failure with another try."""
    failures = sum(pod.status.phase == "Failed" for pod in seen.launcher_pods)
    limit = seen.launcher.spec.backoff_limit if seen.launcher else None
    return int(limit is None or failures <= limit)


def _live(census: Census) -> dict[str, str]:
    indexes: dict[str, list[int]] = defaultdict(list)
    for replica in census.everyone:
        if replica.fate in (Fate.PENDING, Fate.RUNNING):
            indexes[replica.role.name].append(replica.index)
    return {name: format_indexes(each) for name, each in indexes.items()}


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
