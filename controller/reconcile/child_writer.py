"""Single requests about one job's children. Each returns None, or why it did not succeed."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import msgspec

from controller.api.cause import Block, Hint
from controller.api.job import Job
from controller.api.objects import Child
from controller.api.schema import Json
from controller.api.text import name_some, sentences
from controller.diagnosis import added_containers
from controller.diagnosis.refusals import (
    Severity,
    classify,
    classify_change,
    lacks_dry_run,
    where_written,
)
from controller.kube.client import Client
from controller.kube.errors import ApiError, KubeError
from controller.kube.resources import BATCH_JOBS, POD_GROUPS, PODS, SERVICES, Resource
from controller.lifecycle.plan import Action, Create, Delete, JobEvent, JsonPatch, Patch
from controller.quota import usage
from controller.reconcile.memory import Memory

log = logging.getLogger(__name__)

_decode_child = msgspec.json.Decoder(Child).decode
_MAX_NAMED = 10


@dataclass(frozen=True, slots=True)
class FailedRequest:
    action: Action
    severity: Severity
    reason: Block
    message: str
    hint: Hint | None = None


class ChildWriter:
    def __init__(
        self, client: Client, job: Job, memory: Memory, notify: Callable[[JobEvent], None]
    ) -> None:
        self._client = client
        self._job = job
        self._memory = memory
        self._notify = notify
        # The verb, kind and name of each request that calls for an event.
        self._done: list[tuple[str, str, str]] = []
        # True if a dry run has shown that a pod costs a quota more, or less, than the plan assumed.
        self.has_new_costs = False
        self._prepared: dict[tuple[Resource, str], bytes] = {}

    def prepare(self, actions: Iterable[Action]) -> None:
        """Builds bodies in one go. One by one between replies, they would meet cold CPU caches."""
        for each in actions:
            if isinstance(each, Create):
                self._prepared[each.resource, each.name] = msgspec.json.encode(each.body())

    def announce(self) -> None:
        """One event for each verb and kind. One per child would double the API server's work."""
        names: dict[tuple[str, str], list[str]] = defaultdict(list)
        for verb, kind, name in self._done:
            names[verb, kind].append(name)
        for (verb, kind), each in names.items():
            noun = kind.lower() + "s" * (len(each) > 1)
            message = f"{verb}d {noun} {name_some(each, _MAX_NAMED)}"
            self._notify(JobEvent("Normal", f"Successful{verb}{kind}", message))

    def perform(self, action: Action) -> FailedRequest | None:
        expectations = self._memory.expectations
        seen = None if isinstance(action, Create) else action.child.metadata.resource_version
        expectations.expect(action.resource, action.name, replacing=seen)
        try:
            if isinstance(action, Create):
                self._create(action)
            elif isinstance(action, Patch):
                self._patch(action)
            else:
                self._delete(action)
        except KubeError as error:
            expectations.cancel(action.resource, action.name)
            failure = self._explain(action, error)
            if failure is None or not isinstance(action, Patch):
                return failure
            if action.optional and failure.severity.needs_a_change:
                log.info("Optional patch refused", extra={"child": action.name, "error": error})
                return None
            if action.or_delete and failure.severity is Severity.WAITING:
                return self.perform(Delete(action.resource, action.child))
            return failure
        except Exception:
            expectations.cancel(action.resource, action.name)
            raise
        return None

    def dry_run(self, action: Create) -> FailedRequest | None:
        try:
            reply = self._client.create(
                action.resource, self._job.namespace, action.body(), dry_run=True, strict=True
            )
        except KubeError as error:
            return None if lacks_dry_run(error) else self._explain(action, error)
        devices = self._job.devices
        if (
            action.cost
            and (cost := usage.of_pod(msgspec.json.decode(reply), (), devices)) != action.cost
        ):
            # Plan again only for the first difference. Otherwise a webhook that gives each pod
            # another cost would hold the job for ever.
            self.has_new_costs |= action.role not in self._memory.measured
            self._memory.measured = {**self._memory.measured, action.role: cost}
        return None

    def check_name(self, action: Create) -> FailedRequest | None:
        """None if the name is free. A holder that turns out to be the job's own is labelled."""
        what = f"{action.resource.kind} {action.name}"
        try:
            holder = self.find(action.resource, action.name)
            if holder is None:
                return None
            if holder.owner.uid == self._job.metadata.uid:
                self.label(action.resource, holder)
                message = f"{what} exists, but our watch has not shown it"
                return FailedRequest(action, Severity.TRANSIENT, Block.API_UNAVAILABLE, message)
        except KubeError as error:
            return self._failed(action, classify_change(error), error)
        owner = holder.owner
        whose = f"belongs to {owner.kind} {owner.name}" if owner.uid else "has no owner"
        if (owner.kind, owner.name) == (self._job.kind.name, self._job.name):
            whose = "belongs to an earlier job of this name"
        going = ", and is being deleted" if holder.terminating else ""
        message = f"{what} already exists, {whose}{going}"
        return FailedRequest(action, Severity.WAITING, Block.NAME_TAKEN, message)

    def find(self, resource: Resource, name: str) -> Child | None:
        try:
            return _decode_child(self._client.get(resource, self._job.namespace, name))
        except ApiError as error:
            if error.is_not_found:
                return None
            raise

    def label(self, resource: Resource, child: Child) -> None:
        """Brings a child that the job controls into our watch."""
        if not child.metadata.labels.operator_name:
            metadata = {"uid": child.uid, "labels": self._job.kind.labels(self._job)}
            self._client.merge_patch(
                resource, self._job.namespace, child.name, {"metadata": metadata}
            )
            log.info("Labelled child", extra={"resource": resource.plural, "child": child.name})

    def _create(self, action: Create) -> None:
        if action.unless_present and self.find(action.resource, action.name):
            self._memory.expectations.cancel(action.resource, action.name)
            return
        body = self._prepared.pop((action.resource, action.name), None) or action.body()
        # Without `strict` the server drops a misspelt field, and a pod could run without its GPU.
        self._client.create(
            action.resource, self._job.namespace, body, strict=True, metadata_only=True
        )
        if not action.owned:
            self._memory.expectations.cancel(action.resource, action.name)
        self._report("Create", action)

    def _patch(self, action: Patch) -> None:
        seen = action.child.metadata
        body, target = action.body(), (action.resource, self._job.namespace, action.name)
        guard: Json = {"uid": seen.uid}
        if action.exact:
            guard["resourceVersion"] = seen.resource_version
        if isinstance(action, JsonPatch):
            # The API server takes these two fields of the patched object as preconditions.
            guards = ({"op": "add", "path": f"/metadata/{k}", "value": v} for k, v in guard.items())
            reply = self._client.json_patch(*target, [*guards, *body["operations"]])
        else:
            body = {**body, "metadata": {**body.get("metadata", {}), **guard}}
            reply = self._client.merge_patch(*target, body)
        if _decode_child(reply).metadata.resource_version == seen.resource_version:
            self._memory.expectations.cancel(action.resource, action.name)
        self._report("Update", action)

    def _delete(self, action: Delete) -> None:
        self._client.delete(
            action.resource,
            self._job.namespace,
            action.name,
            uid=action.child.uid,
            # A Job then stays in sight until its pods are gone, so no second launcher starts.
            propagation="Foreground" if action.resource == BATCH_JOBS else "Background",
            grace_seconds=0 if action.force else None,
        )
        if action.force:
            message = f"Deleted pod {action.name} by force. It may still be running on its node"
            self._notify(JobEvent("Warning", "ForceDeletedPod", message))
        else:
            self._report("Delete", action)

    def _report(self, verb: str, action: Action) -> None:
        resource = action.resource
        log.debug("%sd child", verb, extra={"resource": resource.plural, "child": action.name})
        if verb != "Update" and resource in (PODS, SERVICES, *POD_GROUPS):
            self._done.append((verb, resource.kind, action.name))

    def _explain(self, action: Action, error: KubeError) -> FailedRequest | None:
        if not isinstance(action, Create):
            return self._failed(action, classify_change(error), error)
        verdict = classify(error)
        if verdict[1] is not Block.NAME_TAKEN:
            return self._failed(action, verdict, error)
        if action.unless_present:
            return None
        # If the name has become free since the 409, report a failure that is retried.
        return self.check_name(action) or self._failed(action, classify_change(error), error)

    def _failed(
        self, action: Action, verdict: tuple[Severity, Block], error: KubeError
    ) -> FailedRequest:
        words = (error.message if isinstance(error, ApiError) else "") or str(error)
        what = f"{action.resource.kind.lower()} {action.name}"
        message = f"Cannot {verb_of(action).lower()} {what}: {words}"
        if isinstance(action, Create) and (role := self._job.roles.get(action.role)):
            added = self._job.kind.added_containers(role)
            if blame := added_containers.blame_for_refusal(added, action.body(), words):
                return FailedRequest(action, *verdict, f"{message}. {blame}", Hint.ADDED_CONTAINER)
            if verdict[0] is Severity.PERMANENT:
                message = sentences(message, where_written(self._job, role, error))
        return FailedRequest(action, *verdict, message)


def verb_of(action: Action) -> str:
    return "Update" if isinstance(action, Patch) else type(action).__name__
