"""Builds what `decide` sees, on explicit times, and reads what it plans."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import cache
from hashlib import md5
from itertools import chain

import msgspec

from controller.api import labels
from controller.api.objects import BatchJob, OwnerReference
from controller.api.pod import Pod
from controller.api.state import VERSION, Active, Attempt, JobState, Lifetime, Run
from controller.api.state_codec import encode_state
from controller.api.times import Timer, format_time
from controller.diagnosis.refusals import Refusal
from controller.kinds import KINDS
from controller.kube.resources import BATCH_JOBS, PODS
from controller.lifecycle.decide import decide
from controller.lifecycle.facts import Facts
from controller.lifecycle.plan import Create, Delete, Patch
from controller.lifecycle.preparation import snapshot_of
from controller.settings import JobSettings
from tests.support.mutations import cached

NOW = datetime(2030, 1, 1, 12, tzinfo=UTC)
UID = "uid-of-the-job"
WAIT = "init-pytorch"


def at(seconds):
    """That long after NOW or, if negative, before it."""
    return NOW + timedelta(seconds=seconds)


def stamp(seconds):
    return format_time(at(seconds))


@cache
def kinds(gang_scheduler=""):
    return [kind(JobSettings(gang_scheduler=gang_scheduler)) for kind in KINDS]


def state_with(phase=None, ending=None, **fields):
    """`fields` are those of the state's lifetime, run and attempt."""
    parts = [
        part(**{name: fields.pop(name) for name in part.__struct_fields__ if name in fields})
        for part in (Lifetime, Run, Attempt)
    ]
    assert not fields, fields
    return JobState(VERSION, UID, *parts, phase or Active(), ending)


def parsed(document, *, status=None, gang_scheduler="", **state):
    """`state` is the fields of the job's stored state."""
    wanted = (document["apiVersion"], document["kind"])
    kind = next(k for k in kinds(gang_scheduler) if (k.resource.api_version, k.name) == wanted)
    metadata = {"namespace": "ns", "uid": UID, **document["metadata"]}
    if state:
        record = {labels.STATE: encode_state(state_with(**state))}
        metadata["annotations"] = {**metadata.get("annotations", {}), **record}
    extra = {} if status is None else {"status": status}
    return kind.parse(cached({**document, "metadata": metadata, **extra}))


def status_of(*types, reason="", **fields):
    """A status in which these conditions hold. `reason` is that of the last."""
    conditions = [{"type": each, "status": "True"} for each in ("Created", *types)]
    conditions[-1]["reason"] = reason
    return {"conditions": conditions, "startTime": stamp(-100), **fields}


def running(since=-60):
    return {"running": {"startedAt": stamp(since)}}


def waiting(reason, message=""):
    return {"waiting": {"reason": reason, "message": message}}


def exited(code, when=-10, *, since=-60, reason="", message=""):
    times = {"startedAt": stamp(since), "finishedAt": stamp(when)}
    return {"terminated": {"exitCode": code, "reason": reason, "message": message, **times}}


def container(state, name="pytorch", *, last=None, restarts=0):
    fields = {"state": state, "lastState": last or {}, "restartCount": restarts}
    return {"name": name, "image": "the-image", **fields}


def condition(type_, status="True", when=-60, reason="", message=""):
    words = {"reason": reason, "message": message}
    return {"type": type_, "status": status, "lastTransitionTime": stamp(when), **words}


def pod(
    name,
    phase="Running",
    *containers,
    init=(),
    conditions=(),
    created=-60,
    deleted=None,
    uid=None,
    finalizers=(),
    attempt="",
    spec=None,
    **status,
):
    """`deleted` is when its deletion began, with a grace period of 30 s.

    Its timeline is that of a watch that showed each change at the moment when it happened.
    """
    if phase == "Running" and not containers:
        containers = [container(running())]
    metadata = {
        "name": name,
        "uid": uid or md5(name.encode()).hexdigest(),
        "creationTimestamp": stamp(created),
        "finalizers": finalizers,
        "annotations": {labels.ATTEMPT: str(attempt)},
    }
    if deleted is not None:
        metadata |= {"deletionTimestamp": stamp(deleted + 30), "deletionGracePeriodSeconds": 30}
    names = [{"name": each["name"]} for each in containers]
    status |= {"phase": phase, "conditions": conditions}
    status |= {"containerStatuses": containers, "initContainerStatuses": init}
    spec = {"containers": names, "nodeName": "node-1", "restartPolicy": "Never", **(spec or {})}
    exits = (each["state"].get("terminated", {}).get("finishedAt") for each in containers)
    targets = (e["lastTransitionTime"] for e in conditions if e["type"] == "DisruptionTarget")
    has_ended = phase in ("Succeeded", "Failed")
    timeline = {
        "ended": max(filter(None, exits), default=stamp(-10)) if has_ended else None,
        "deleted": None if deleted is None else stamp(deleted),
        "targeted": next(targets, None),
    }
    parts = {"metadata": metadata, "spec": spec, "status": status, "timeline": timeline}
    return msgspec.convert(parts, Pod)


def ended(name, code, when=-10, **options):
    phase = "Failed" if code else "Succeeded"
    return pod(name, phase, container(exited(code, when)), **options)


def launcher_job(*conditions, started=-60, failed=0, completed=None, **spec):
    status = {"conditions": conditions, "failed": failed, "startTime": stamp(started)}
    if completed is not None:
        status["completionTime"] = stamp(completed)
    metadata = {"name": "j-launcher", "uid": "uid-of-the-launcher"}
    document = {"metadata": metadata, "spec": {"backoffLimit": 6, **spec}, "status": status}
    return msgspec.convert(document, BatchJob)


def refusal(severity, reason, *, since=0, resource=PODS):
    return Refusal(severity, reason, "the server's words", resource, "child", 0, at(since), at(1))


def owned_by(launcher, child):
    owner = OwnerReference("Job", launcher.name, launcher.uid, controller=True)
    metadata = msgspec.structs.replace(child.metadata, owner_references=(owner,))
    return msgspec.structs.replace(child, metadata=metadata)


def observe(job, *pods, launcher=None, now=0, **more):
    """`job` is a manifest, or the result of `parsed`."""
    children = {PODS: {each.name: each for each in pods}}
    if launcher:
        children[BATCH_JOBS] = {launcher.name: launcher}
        more["launcher_pods"] = [owned_by(launcher, each) for each in more.get("launcher_pods", ())]
    return Facts(parsed(job) if isinstance(job, dict) else job, at(now), children, **more)


def snapshot(job, *pods, **more):
    facts = observe(job, *pods, **more)
    return snapshot_of(facts, Timer(facts.now))


def plan_for(job, *pods, **more):
    return decide(observe(job, *pods, **more))


def stored(job, plan):
    """The job once the plan's state and status are written."""
    job = parsed(job) if isinstance(job, dict) else job
    return replace(job, state=plan.state, status=plan.status)


def shown(plan):
    """The job's state as `kubectl get` has it, with the reason of a Failed or Blocked."""
    last = plan.status.conditions[-1]
    return f"{last.type}/{last.reason}" if last.type in ("Failed", "Blocked") else last.type


def message(plan):
    return plan.status.conditions[-1].message


def actions(plan):
    steps = plan.steps
    return list(chain(steps.changes, steps.prerequisites, *steps.stages))


def _of_sort(plan, sort, resource):
    return [each for each in actions(plan) if isinstance(each, sort) and each.resource == resource]


def created(plan, resource=PODS):
    return [action.name for action in _of_sort(plan, Create, resource)]


def deleted(plan, resource=PODS):
    return [action.name for action in _of_sort(plan, Delete, resource)]


def patched(plan, resource=PODS):
    return {action.name: action.body() for action in _of_sort(plan, Patch, resource)}
