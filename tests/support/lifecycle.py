"""Steering a job through its life, and reading what became of it."""

import json
import uuid
from collections import Counter
from datetime import UTC, datetime
from itertools import groupby

from controller.kube.resources import BATCH_JOBS, PODS
from tests.support.api import state
from tests.support.controller import MARKER
from tests.support.jobs import env_of, pytorch
from tests.support.waiting import eventually

LABEL = "training.kubeflow.org/"
STATE_ANNOTATION = "trainwarden.io/state"
# Keeps a deleted object in sight until `let_go`.
HOLD = "example.test/hold"


def becomes(probe, expected, timeout=60):
    """Waits until `probe` returns `expected`."""
    __tracebackhide__ = True

    def equal():
        found = probe()
        assert found == expected, f"{found!r} is not {expected!r}"
        return True

    eventually(equal, timeout)


def name_of(document):
    return document["metadata"]["name"]


def uid_of(document):
    return document["metadata"]["uid"]


def seconds_between(earlier, later):
    """Of two of the cluster's own timestamps."""
    return (datetime.fromisoformat(later) - datetime.fromisoformat(earlier)).total_seconds()


def set_policy(api, job, **fields):
    return api.patch(job, {"spec": {"runPolicy": fields}})


def end_soon(api, job):
    """Sets a deadline that is still ahead, so that a launcher's Job could meet it too."""
    spent = datetime.now(UTC) - datetime.fromisoformat(status(api, job)["startTime"])
    seconds = int(spent.total_seconds()) + 8
    set_policy(api, job, activeDeadlineSeconds=seconds)
    return seconds


def edit_role(api, job, role_name, patch):
    [field] = [key for key in job["spec"] if key.endswith("ReplicaSpecs")]
    return api.patch(job, {"spec": {field: {role_name: patch}}})


def scale(api, job, workers):
    return edit_role(api, job, "Worker", {"replicas": workers})


def annotate(api, job, annotations):
    return api.patch(job, {"metadata": {"annotations": annotations}})


def hold(api, child):
    api.patch(child, {"metadata": {"finalizers": [HOLD]}})


def let_go(api, child):
    api.patch(child, {"metadata": {"finalizers": None}})


def existing(api, name, resource=PODS):
    """Waits until there is such an object."""
    return eventually(lambda: api.get(resource, name))


def replacement(api, old, timeout=60):
    """Waits until another object has that name."""
    return eventually(
        lambda: (new := api.refresh(old)) and uid_of(new) != uid_of(old) and new, timeout
    )


def launcher_job(api, job):
    return existing(api, f"{name_of(job)}-launcher", BATCH_JOBS)


def launcher_pods(api, job):
    selector = f"{LABEL}job-name={name_of(job)},{LABEL}job-role=launcher"
    return list(api.list(PODS, label_selector=selector).values())


def running_launcher(api, job):
    """Waits until a launcher pod runs and is not being deleted."""

    def running():
        staying = (p for p in launcher_pods(api, job) if "deletionTimestamp" not in p["metadata"])
        return next((pod for pod in staying if pod["status"]["phase"] == "Running"), None)

    return eventually(running)


def phases(api, job):
    """By the pod's name less the job's, as in `worker-0`. A launcher's pod is `launcher`."""
    short = {
        name.removeprefix(f"{name_of(job)}-"): pod["status"]["phase"]
        for name, pod in api.children(job).items()
    }
    return {"launcher" if name.startswith("launcher") else name: v for name, v in short.items()}


def uids(api, job, resource=PODS):
    return {name: uid_of(child) for name, child in api.children(job, resource).items()}


def status(api, job):
    return api.refresh(job).get("status", {})


def conditions(api, job):
    """In order, as in `Running=False/PyTorchJobSuspended`."""
    entries = status(api, job).get("conditions", [])
    return [f"{each['type']}={each['status']}/{each['reason']}" for each in entries]


def counts(api, job):
    """`replicaStatuses`, without selectors and without roles that count nothing."""
    numbers = {
        role: {key: value for key, value in entry.items() if key != "selector"}
        for role, entry in status(api, job).get("replicaStatuses", {}).items()
    }
    return {role: entry for role, entry in numbers.items() if entry}


def event_counts(api, job):
    """How often each reason was announced."""
    tally = Counter()
    for event in api.events(job):
        tally[event["reason"]] += event["count"]
    return dict(tally)


def history(api, job):
    """Every version of the job after `job`."""
    return api.history(job)


def states(api, job):
    """All that the State column has ever shown, in order."""
    shown = filter(None, map(state, history(api, job)))
    return [each for each, _ in groupby(shown)]


def creations(controller, resource=PODS):
    """How often it asked to create each name, whatever the answer. Dry runs do not count."""
    requests = controller.requests("create", resource.plural, dry_run=False)
    return Counter(request["objectRef"]["name"] for request in requests)


def writes(controller):
    """Its requests that could change something in a namespace."""
    return [
        request
        for request in controller.requests()
        if request["verb"] not in ("get", "list", "watch")
        if request.get("objectRef", {}).get("namespace")
    ]


def wait_for_pass(api, controller, build=pytorch):
    """Waits until the controller has seen every change so far, and has acted on it.

    Call it before asserting that something did not happen. `build` makes a job of the kind that
    has changed. Any kind will do for a change to a pod, or for a controller that started later.

    A watch delivers in order, so once a new marker job runs, the earlier changes are in the caches
    and their jobs are in the queue, which then has to empty. A pass may be put off until the
    controller has seen its own last write, so the marker is suspended for a second round.
    """

    def idle():
        return not controller.metric("workqueue_depth", "workqueue_unfinished_work_seconds")

    marker = api.create(build(f"{MARKER}-{uuid.uuid4().hex[:6]}"))
    api.wait_for(marker, "Running")
    eventually(idle)
    set_policy(api, marker, suspend=True)
    api.wait_for_pods(marker, 0)
    becomes(lambda: counts(api, marker), {})
    eventually(idle)
    api.delete(marker)


def restarts(api, job):
    """The job's public record: how many restarts, and the latest causes."""
    return restarts_of(api.refresh(job))


def restarts_of(version):
    annotations = version["metadata"].get("annotations", {})
    causes = json.loads(annotations.get("trainwarden.io/restart-causes", "[]"))
    return int(annotations.get("trainwarden.io/restart-count", 0)), causes


def wait_for_attempt(api, job, number, pods=3):
    """Waits until the job runs, with only pods of that attempt, and returns them."""

    def running():
        found = api.children(job)
        seen = [(p["status"]["phase"], env_of(p)["TRAINWARDEN_ATTEMPT"]) for p in found.values()]
        assert seen == [("Running", str(number))] * pods
        return found

    found = eventually(running)
    api.wait_for(job, "Running")
    return found
