"""Features that need more than jobs and their children do. Without its permissions, one is off."""

from dataclasses import dataclass

from controller.kube.access import Permission
from controller.kube.resources import (
    CONFIG_MAPS,
    LIMIT_RANGES,
    NAMESPACES,
    NODES,
    PODS,
    QUOTAS,
    WORKLOADS,
    Resource,
)


@dataclass(frozen=True, slots=True)
class Feature:
    name: str
    # What users notice while it is off.
    effect: str
    watches: tuple[Resource, ...] = ()
    # What else it does: a verb, a resource and a subresource.
    requests: tuple[tuple[str, Resource, str], ...] = ()

    def permissions(self, namespace: str | None) -> list[Permission]:
        reading = ((verb, resource, "") for resource in self.watches for verb in ("list", "watch"))
        return [
            Permission(verb, resource.group, resource.plural, subresource, scope)
            for verb, resource, subresource in (*reading, *self.requests)
            for scope in [namespace if resource.namespaced else None]
        ]


QUOTA = Feature("quota", "jobs may split a ResourceQuota between them", (QUOTAS, LIMIT_RANGES))
LOGS = Feature(
    "logs",
    "failures show only exit codes, and hangs go unnoticed",
    requests=(("get", PODS, "log"),),
)
KEPT_LOGS = Feature(
    "kept-logs",
    "a traceback goes with its pod",
    requests=tuple((verb, CONFIG_MAPS, "") for verb in ("get", "create", "patch")),
)
AGENT = Feature(
    "agent",
    "jobs that ask for the agent run without it",
    requests=(("get", PODS, "log"), ("get", CONFIG_MAPS, ""), ("create", CONFIG_MAPS, "")),
)
NODE_HEALTH = Feature("node-health", "what health checkers say of nodes goes unread", (NODES,))
TEAM_DEFAULTS = Feature(
    "defaults", "a Namespace's annotations give its jobs nothing", (NAMESPACES,)
)


def kueue(workloads: Resource = WORKLOADS[0]) -> Feature:
    return Feature("kueue", "a job in a queue does not say why it waits", (workloads,))
