"""Jobs that restart in place, and the attempts of their pods."""

import json

from controller.api import labels
from localcluster import SCRIPT_ANNOTATION
from tests.support.jobs import pytorch, recovering, role
from tests.support.lifecycle import (
    annotate,
    becomes,
    existing,
    restarts,
    uids,
)

IN_PLACE = {"agent": "true", "restart_in_place": "true", "restart_scope": "job"}


def ranks(replicas=1, restart=None, **options):
    return role(replicas, restart, command="train", **options)


def create(api, name="j", roles=None, build=pytorch, **policy):
    roles = roles or {"Master": ranks(), "Worker": ranks(2)}
    return api.create(recovering(build(name, roles, policy=policy), **IN_PLACE))


def marks(api, name):
    return existing(api, name)["metadata"]["annotations"]


def stored(api, job):
    return json.loads(api.refresh(job)["metadata"]["annotations"][labels.STATE])


def charges(api, job):
    return [each["charged"] for each in restarts(api, job)[1]]


def running(api, job, attempt, pods=3):
    """Waits until every pod runs that attempt, and returns their UIDs."""

    def of(pod):
        annotations, [main] = pod["metadata"]["annotations"], pod["status"]["containerStatuses"]
        is_past_gate = main["restartCount"] == int(annotations.get(labels.ATTEMPT_RUN, 0))
        return annotations[labels.ATTEMPT], is_past_gate and "running" in main["state"]

    becomes(lambda: list(map(of, api.children(job).values())), [(str(attempt), True)] * pods)
    if job["kind"] != "TrainJob":
        api.wait_for(job, "Running")
    return uids(api, job)


def replaced(api, job, first, pods=3):
    """Waits for the second attempt, and names the first's pods that are not part of it."""
    second = running(api, job, 2, pods)
    return {name for name, uid in first.items() if second.get(name) != uid}


def set_script(api, name, script):
    annotate(api, existing(api, name), {SCRIPT_ANNOTATION: script})


def wait_until_told_to_stop(api, *names):
    becomes(lambda: {marks(api, name).get(labels.STOP_ATTEMPT) for name in names}, {"1"})
