"""An attempt is one run of all of a job's processes, under one way of handling their failures."""

from collections.abc import Collection

from msgspec.structs import replace

from controller.api import labels
from controller.api.pod import number_in
from controller.api.recovery import Handling, Scope
from controller.api.roles import RestartPolicy
from controller.api.schema import Json
from controller.api.state import JobState, short_uid
from controller.lifecycle.observation import Observation
from controller.lifecycle.order import kept_results

ATTEMPT_VARIABLE = "TRAINWARDEN_ATTEMPT"


def present_attempt(seen: Observation, at_gate: Collection[str] = ()) -> JobState:
    """Starts the next attempt when every old pod is deleted, or is named in `at_gate` and stays.

    Its handling can change only while it has no pods.
    """
    launcher = seen.launcher
    # A suspended Job is no part of an attempt: its template is checked before it is released.
    is_held = launcher is not None and launcher.spec.suspend and not launcher.ended
    if len(seen.pods) > len(at_gate) or seen.launcher_pods or (launcher and not is_held):
        return _restored(seen)
    job, state = seen.job, seen.job.state
    if state.restarting:
        state = replace(
            state,
            restarting=False,
            attempt=state.attempt + 1,
            succeeded=kept_results(job),
            losses=(),
            barrier_since=None,
            parking_since=None,
        )
    # A pod that has gone must first be judged by the rules that it ran under.
    handling = _possible_handling(seen)
    if state.handling != handling and not (job.faults or state.live or state.cause or at_gate):
        state = replace(state, handling=handling)
    return state


def resumed(seen: Observation) -> JobState:
    """After a suspension every unfinished role runs again. What was spent stays spent."""
    old = seen.job.state
    return JobState(
        old.version,
        old.uid,
        ran=old.ran,
        starting_again=old.ran,
        succeeded=kept_results(seen.job),
        charges=old.charges,
        role_charges=old.role_charges,
        job_restarts=old.job_restarts,
        restarts=old.restarts,
        more_restarts=old.more_restarts,
        # A launcher Job keeps its ended pods through a suspension.
        retiring=tuple(short_uid(pod.uid) for pod in seen.launcher_pods),
        disrupted_launcher=old.disrupted_launcher,
        first_failure=old.first_failure,
        restart_count=old.restart_count,
        recent_restarts=old.recent_restarts,
        attempt=old.attempt + (old.marks_pods and bool(old.live or old.restarting or old.cause)),
        reruns=old.reruns,
        root_causes=old.root_causes,
        longest_silence=old.longest_silence,
        suspect_nodes=old.suspect_nodes,
        history=old.history,
        defaults=old.defaults,
        restart_request=seen.job.restart_request,
    )


def mark(state: JobState, pod: Json) -> None:
    """Fits a new pod for the present attempt."""
    number = str(state.attempt)
    if state.marks_pods:
        pod["metadata"].setdefault("annotations", {})[labels.ATTEMPT] = number
    if state.handling.managed:
        pod["spec"]["restartPolicy"] = RestartPolicy.NEVER.value
    if state.handling.scope is Scope.JOB:
        for container in pod["spec"]["containers"]:
            own = (e for e in container.get("env", ()) if e.get("name") != ATTEMPT_VARIABLE)
            # Ours comes first, so that the user's variables can refer to it.
            container["env"] = [{"name": ATTEMPT_VARIABLE, "value": number}, *own]


def is_stale(state: JobState, marked: str) -> bool:
    """True if a pod with this attempt annotation belongs to an earlier attempt."""
    if not marked:
        return state.marks_pods and state.attempt > 1
    return 0 < _number(marked) < state.attempt


def _restored(seen: Observation) -> JobState:
    """If the state was lost, the pods tell their attempt and whether we do their restarts."""
    job = seen.job
    if job.state.marks_pods or not job.recovery.handling.managed:
        return job.state
    numbers = {_number(pod.metadata.annotations.attempt) for pod in seen.all_pods}
    if not numbers or 0 in numbers:
        return job.state
    # A launcher Job keeps its ended pods through a suspension, so the state may be further on.
    attempt = max(*numbers, job.state.attempt)
    return replace(job.state, handling=_possible_handling(seen), attempt=attempt)


def _possible_handling(seen: Observation) -> Handling:
    wanted = seen.job.recovery.handling
    lacks_agent = seen.job.state.lacks_shell or not seen.may_add_agent
    return replace(wanted, agent=False) if wanted.agent and lacks_agent else wanted


def _number(marked: str) -> int:
    return number_in(marked) or 0
