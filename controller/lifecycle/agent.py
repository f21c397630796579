"""Gives a job's pods the agent's files, and does without the agent where it cannot run."""

from functools import partial
from itertools import chain

from msgspec.structs import replace

from controller.agent.injection import SHELL, config_map, config_map_name
from controller.agent.warnings import NOT_ADDED
from controller.api.job import Job
from controller.api.state import JobState, Restart
from controller.api.status import Phase
from controller.kube.resources import BATCH_JOBS, CONFIG_MAPS, PODS
from controller.lifecycle.observation import Observation
from controller.lifecycle.plan import Create, Notice, Steps
from controller.lifecycle.restarts.record import restarted


def provide_files(job: Job, steps: Steps) -> None:
    """No watch shows the ConfigMap, so it is looked for whenever a pod is about to need it."""
    actions = chain(*steps.stages) if job.state.handling.agent else ()
    if any(action.resource in (PODS, BATCH_JOBS) for action in actions):
        body = partial(config_map, job)
        create = Create(CONFIG_MAPS, config_map_name(job), body, unless_present=True, owned=False)
        steps.stages.insert(0, [create])


def without_if_unusable(seen: Observation) -> JobState:
    """Only a container that fails to start shows that its image has no shell."""
    state = seen.job.state
    for pod in seen.all_pods if state.handling.agent and not state.restarting else ():
        exit_ = pod.main_status(None).last_exit if pod.metadata.annotations.agent else None
        if exit_ and exit_.reason == "StartError" and f'"{SHELL}"' in exit_.message:
            cause = f"the agent could not start: the image of pod {pod.name} has no {SHELL}"
            restart = Restart(seen.now, f"{cause}. The job runs without it", charged=False)
            return replace(restarted(state, restart), lacks_shell=True)
    return state


def notices(seen: Observation) -> list[Notice]:
    job = seen.job
    if job.status.holds(Phase.CREATED) or seen.may_add_agent or not job.recovery.handling.agent:
        return []
    message = "The job runs without the agent: the controller was started with --no-read-logs"
    return [Notice("Warning", NOT_ADDED, message)]
