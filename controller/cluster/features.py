"""Finds the features that are wanted, and have something to do in this cluster."""

from controller.api.features import (
    AGENT,
    KEPT_LOGS,
    LOGS,
    NODE_HEALTH,
    QUOTA,
    TEAM_DEFAULTS,
    Feature,
    kueue,
)
from controller.kube.client import Client
from controller.kube.discovery import served_resources
from controller.kube.resources import WORKLOADS
from controller.settings import JobSettings


def applicable_features(client: Client, settings: JobSettings) -> list[Feature]:
    """Raises KubeError."""
    served = served_resources(client, WORKLOADS[0].group)
    versions = [each for each in WORKLOADS if (each.version, each.plural) in served]
    of_logs = [LOGS, *([KEPT_LOGS] if settings.keep_logs else ()), AGENT]
    return [
        QUOTA,
        TEAM_DEFAULTS,
        *map(kueue, versions[:1]),
        *(of_logs if settings.read_logs else ()),
        *([NODE_HEALTH] if settings.unhealthy_node_signals else ()),
    ]
