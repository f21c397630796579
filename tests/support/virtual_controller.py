"""Runs the pure core against a virtual cluster. Scenarios reach the core only through here.

A pass goes as in `controller/reconcile/`: decide, store the state, act, and write the status.
Every request succeeds, and only the logs that a test has written can be read.
"""

import json
from collections import defaultdict
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime
from functools import reduce

import msgspec

from controller.api import labels
from controller.api.job import JobObject
from controller.api.objects import ReferencedObject
from controller.api.pod import Pod
from controller.api.state_codec import annotations_of
from controller.api.times import format_time
from controller.kinds import enabled_kinds
from controller.kube.resources import PODS
from controller.lifecycle.decide import decide
from controller.lifecycle.facts import Facts
from controller.lifecycle.plan import Create, Delete, JsonPatch
from controller.lifecycle.status.events import announce, changed_conditions
from controller.logs.errors.report import read_log
from controller.reconcile.caches import _CACHED_AS
from controller.settings import JobSettings
from tests.support.api import resource_of


def _decoded(document, type_):
    return msgspec.json.decode(json.dumps(document), type=type_)


@dataclass
class _Memory:
    """What a controller knows of one job, and loses when it is killed."""

    children: dict = field(default_factory=lambda: defaultdict(dict))
    departed: list = field(default_factory=list)
    logs: dict = field(default_factory=dict)
    waiting_for_logs_since: datetime | None = None
    has_news: bool = True
    wake_at: datetime | None = None


class VirtualController:
    """A job gets a pass only when it or a child has changed, or when it has asked for one.

    `settings` are fields of `JobSettings`.
    """

    def __init__(self, cluster, **settings):
        kinds = enabled_kinds((), JobSettings(**settings), trainjob=True)
        self._kinds = {(kind.resource.api_version, kind.name): kind for kind in kinds}
        self._cluster = cluster
        self._requests = []
        self._logs = defaultdict(bytes)
        self._memories = defaultdict(_Memory)
        self._is_deciding = False
        cluster.watchers.append(self._see)
        cluster.actors.append(self._act)
        self.start()

    def start(self):
        self._memories.clear()
        for document in self._cluster.objects():
            self._see(document, is_gone=False)
        self._is_deciding = True
        self._cluster.settle()

    @contextmanager
    def frozen(self):
        """Its watches miss nothing, but all that happens in the block is news in one pass."""
        self._is_deciding = False
        yield
        self._is_deciding = True
        self._cluster.settle()

    def kill(self):
        """`start` then begins with nothing but what the cluster holds."""
        self._is_deciding = False

    def restart(self):
        self.kill()
        self.start()

    def write_log(self, pod, line):
        self._logs[pod] += f"{format_time(self._cluster.now)} {line}\n".encode()

    def requests(self, verb, resource=None, *, dry_run=False):
        """Its creations and deletions, as an audit log has them. It makes no dry runs."""
        return [
            each
            for each in self._requests
            if each["verb"] == verb and resource in (None, each["objectRef"]["resource"])
        ]

    def _see(self, document, is_gone):
        metadata, resource = document["metadata"], resource_of(document)
        owner = metadata.get("ownerReferences", [metadata])[0]
        memory = self._memories[owner["uid"]]
        memory.has_news = True
        if owner is metadata:
            return
        cache, child = memory.children[resource], _decoded(document, _CACHED_AS[resource]).trimmed()
        if isinstance(child, Pod):
            child = child.following(cache.get(child.name), self._cluster.now)
        cache[child.name] = child
        if is_gone:
            del cache[child.name]
            memory.departed += [child] if resource == PODS else []

    def _act(self):
        for document in self._cluster.objects() if self._is_deciding else ():
            if kind := self._kinds.get((document["apiVersion"], document["kind"])):
                memory = self._memories[document["metadata"]["uid"]]
                if memory.has_news or (memory.wake_at and memory.wake_at <= self._cluster.now):
                    memory.has_news = False
                    while self._pass(kind, document, memory):
                        document = self._cluster.refresh(document)

    def _pass(self, kind, document, memory):
        """Returns whether it asked for logs, whose answers call for another pass."""
        cluster = self._cluster
        job = kind.parse(_decoded(document, JobObject), self._look_up)
        facts = Facts(
            job,
            cluster.now,
            {resource: dict(found) for resource, found in memory.children.items()},
            departed=list(memory.departed),
            logs=dict(memory.logs),
            waiting_for_logs_since=memory.waiting_for_logs_since,
            may_add_agent=True,
        )
        plan = decide(facts)
        memory.wake_at = plan.wake_at
        unread = {each: self._read(each) for each in plan.log_requests if each not in memory.logs}
        memory.logs |= unread
        if plan.waits_for_logs:
            memory.waiting_for_logs_since = memory.waiting_for_logs_since or cluster.now
            return bool(unread)
        memory.waiting_for_logs_since = None
        # An ending does not record its pods, so the pass after it still needs those that went.
        if job.status.finished or not plan.status.finished:
            memory.departed.clear()

        stored = job.metadata.annotations.get(labels.STATE, "")
        if plan.state != job.state:
            annotations = annotations_of(plan.state, over=stored)
            cluster.patch(document, {"metadata": {"annotations": annotations}})
        steps = plan.steps
        for stage in (steps.changes, steps.sources, steps.prerequisites, *steps.stages):
            for action in stage:
                self._perform(action)
        if plan.status != job.status:
            status = msgspec.to_builtins(kind.encode_status(job, plan.status))
            cluster.replace(cluster.refresh(document) | {"status": status})
        if (plan.state, plan.status) != (job.state, job.status):
            news = announce(job, changed_conditions(job.status, plan.status))
            self._record_events(document, [*plan.events, *news])
        if plan.delete_job:
            self._log("delete", kind.resource, job.name)
            cluster.delete(document)
        return bool(unread) and not plan.delete_job

    def _read(self, request):
        data = self._logs.get(request.pod)
        return data and read_log(data, exit_code=request.exit_code)

    def _look_up(self, resource, name):
        document = self._cluster.get(resource, name)
        return document and _decoded(document, ReferencedObject)

    def _perform(self, action):
        cluster, resource = self._cluster, action.resource
        target = cluster.get(resource, action.name)
        if isinstance(action, Create):
            if not (action.unless_present and target):
                self._log("create", resource, action.name)
                head = {"apiVersion": resource.api_version, "kind": resource.kind}
                cluster.create(head | action.body())
        elif target is None:
            return  # An earlier step of this pass deleted it.
        elif isinstance(action, Delete):
            self._log("delete", resource, action.name)
            cluster.delete(target, grace_seconds=0 if action.force else None)
        elif isinstance(action, JsonPatch):
            cluster.replace(reduce(_apply, action.body()["operations"], target))
        else:
            cluster.patch(target, action.body())

    def _log(self, verb, resource, name):
        target = {"resource": resource.plural, "name": name}
        when = self._cluster.now.isoformat()
        self._requests.append({"verb": verb, "objectRef": target, "requestReceivedTimestamp": when})

    def _record_events(self, job, notices):
        subject = {"involvedObject": {"uid": job["metadata"]["uid"]}, "count": 1}
        self._cluster.recorded_events += (
            {"type": each.type, "reason": each.reason, "message": each.message, **subject}
            for each in notices
        )


def _apply(document, operation):
    """Applies one operation of a JSON patch. A list that is missing counts as empty."""

    def locate(pointer):
        *path, last = (key.replace("~1", "/") for key in pointer.split("/")[1:])
        parent = document
        for key in path:
            parent = parent[int(key)] if isinstance(parent, list) else parent.setdefault(key, [])
        return parent, last

    if operation["op"] in ("copy", "move"):
        parent, key = locate(operation["from"])
        value = parent.pop(key) if operation["op"] == "move" else parent[key]
    else:
        value = operation["value"]
    parent, key = locate(operation["path"])
    if key == "-":
        parent.append(value)
    else:
        parent[key] = value
    return document
