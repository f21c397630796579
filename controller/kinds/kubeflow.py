"""What the kinds of kubeflow.org share: replica specs, a run policy, and one form of status."""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import ClassVar

from controller.api import labels, recovery
from controller.api.job import ClusterObjects, Job, JobObject, Kind, Lookup, find_nothing
from controller.api.roles import Attachment, ReplicaIndexes, RestartPolicy, Role, RoleRule
from controller.api.schema import DNS_LABEL, Fault, Field, Json, Object, SpecWarning
from controller.api.state_codec import read_state
from controller.kinds import fields, parse, pod_groups, warnings
from controller.kinds.devices import find_devices
from controller.kube.resources import (
    PLUGINS_POD_GROUPS,
    PRIORITY_CLASSES,
    VOLCANO_POD_GROUPS,
    Resource,
)

GROUP = "kubeflow.org"


class KubeflowKind(Kind):
    replica_specs_field: ClassVar[str]
    # True if replica types of other names get pods too.
    takes_any_role: ClassVar[bool] = False
    # True if, beside all of the kind's own replica types, others are left without pods.
    ignores_extra_roles: ClassVar[bool] = False
    # The fields of `spec` beside the replica specs and `runPolicy`.
    own_fields: ClassVar[Mapping[str, Field]] = {}
    # (CEL rule, message) pairs for the CRD, where one field is not enough to tell.
    spec_rules: ClassVar[tuple[tuple[str, str], ...]] = ()
    restart_policies: ClassVar[tuple[RestartPolicy, ...]] = tuple(RestartPolicy)
    # The value of `runPolicy.managedBy` that means us.
    manager: ClassVar[str] = "kubeflow.org/training-operator"

    @property
    def pod_group_resource(self) -> Resource | None:
        if not self.settings.gang_scheduler:
            return None
        is_volcano = self.settings.gang_scheduler == "volcano"
        return VOLCANO_POD_GROUPS if is_volcano else PLUGINS_POD_GROUPS

    @property
    def optional_resources(self) -> tuple[Resource, ...]:
        return (self.pod_group_resource, PRIORITY_CLASSES) if self.pod_group_resource else ()

    def needs(self, job: Job) -> Collection[Resource]:
        return self.optional_resources if pod_groups.needs_priorities(job) else super().needs(job)

    @cached_property
    def spec_schema(self) -> Object:
        specs = fields.replica_specs(self.role_rules, self.restart_policies)
        return Object(
            description="What to run.",
            rules=self.spec_rules,
            required=True,
            default={},
            fields={
                self.replica_specs_field: specs,
                "runPolicy": fields.run_policy(self.manager),
                **self.own_fields,
            },
        )

    def parse(self, cached: JobObject, lookup: Lookup = find_nothing) -> Job:
        metadata = cached.metadata
        faults: list[Fault] = []
        spec = parse.read_spec(self.spec_schema, cached.spec, faults)
        field = self.replica_specs_field
        roles = parse.read_roles(self, field, spec, self._ignored_roles(spec), faults)
        state = read_state(metadata.annotations.get(labels.STATE, ""), metadata.uid)
        specs = (role.pod_spec for role in roles.values())
        devices = find_devices(specs, self.settings.accelerators, state.lifetime.devices, lookup)
        roles = {name: replace(role, devices=devices) for name, role in roles.items()}
        defaults = recovery.for_recovery(state.lifetime.defaults, self.settings.recovery_defaults)
        older = {name: spec[name] for name in fields.OLDER_LAYOUT if name in spec}
        job = Job(
            kind=self,
            metadata=metadata,
            spec=spec,
            stored_spec=cached.spec,
            roles=self.ordered(spec, roles),
            policy=parse.read_policy(self, state, older | spec["runPolicy"]),
            status=self.read_status(cached),
            state=state,
            recovery=recovery.read_recovery(metadata.annotations, defaults, faults),
            pod_group_resource=self.pod_group_resource,
        )
        faults += parse.name_faults(job)
        faults += parse.queue_faults(job)
        faults += parse.rule_faults(job)
        faults += self.faults(job)
        if not faults:
            faults += self.size_faults(job)
        return replace(job, faults=tuple(faults)) if faults else parse.fit_recovery(job, defaults)

    def warnings(self, job: Job) -> Iterable[SpecWarning]:
        # A field at fault reads as its default, so a warning about it could be untrue.
        if job.faults:
            return
        known = " and ".join(sorted(rule.name for rule in self.role_rules))
        for key in self._ignored_roles(job.spec):
            problem = f"gets no pods: {self.name} runs only {known}"
            yield SpecWarning(f"spec.{self.replica_specs_field}.{key}", problem)
        yield from self.unserved_fields(job)
        yield from self.own_warnings(job)
        yield from warnings.of_any_kind(job)

    def _ignored_roles(self, spec: Json) -> list[str]:
        """None while a role of the kind is missing, since an unknown name may be a typo for it."""
        if not self.ignores_extra_roles:
            return []
        rules = {key: self.role_rule(key) for key in spec.get(self.replica_specs_field, ())}
        is_whole = all(rule in rules.values() for rule in self.role_rules)
        return [key for key, rule in rules.items() if rule is None and is_whole]

    def role_rule(self, key: str) -> RoleRule | None:
        for rule in self.role_rules:
            if rule.name.lower() == key.lower():
                return rule
        usable = self.takes_any_role and key.isascii() and re.fullmatch(DNS_LABEL, key.lower())
        return RoleRule(key) if usable else None

    def ordered(self, spec: Json, roles: dict[str, Role]) -> dict[str, Role]:
        """The roles, each with those that it starts after."""
        return roles

    def faults(self, job: Job) -> Iterable[Fault]:
        """What is wrong beyond single fields. Any field may have been left out for a fault."""
        return ()

    def own_warnings(self, job: Job) -> Iterable[SpecWarning]:
        """Those of this kind alone. The job has no fault."""
        return ()

    def size_faults(self, job: Job) -> Iterable[Fault]:
        """What would be too large in the children. The job has no other fault."""
        return ()

    def pod_group(
        self, job: Job, indexes: ReplicaIndexes, cluster: ClusterObjects
    ) -> Attachment | None:
        """As training-operator writes it."""
        if (resource := job.pod_group_resource) is None:
            return None
        policy, spec = job.policy.scheduling, pod_groups.size(job, indexes, cluster)
        initial: Json = {}
        if resource == VOLCANO_POD_GROUPS:
            spec["priorityClassName"] = policy.get("priorityClass") or None
            # Volcano's webhook may move the group to its namespace's queue, and we leave it there.
            initial = {"spec": {"queue": policy.get("queue") or "default"}}
        else:
            spec["scheduleTimeoutSeconds"] = policy.get("scheduleTimeoutSeconds")
        annotations = job.metadata.annotations
        inherited = {k: v for k, v in annotations.items() if k not in labels.OUR_RECORDS}
        return Attachment(resource, job.name, {"spec": spec}, initial, annotations=inherited)

    def join_pod_group(self, job: Job, role: Role, pod: Json) -> None:
        if job.pod_group_resource:
            spec = pod["spec"]
            spec["schedulerName"] = spec.get("schedulerName") or self.settings.gang_scheduler
            pod_groups.name_group(job, pod, {"volcano.sh/task-spec": role.name.lower()})
