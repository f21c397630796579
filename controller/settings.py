"""Everything that an operator can choose, with its default."""

from collections.abc import Mapping
from dataclasses import dataclass, field

WEBHOOK_SUFFIX = "-webhook"


def _init_container_resources() -> dict[str, dict[str, str]]:
    return {
        "requests": {"cpu": "50m", "memory": "10Mi"},
        "limits": {"cpu": "100m", "memory": "20Mi"},
    }


def _delivery_resources() -> dict[str, str]:
    return {"cpu": "100m", "memory": "512Mi", "ephemeral-storage": "5Gi"}


@dataclass(frozen=True, kw_only=True)
class JobSettings:
    """What shapes a job's children and its status."""

    # How long something that is normal for a moment, like ContainerCreating, may last unreported.
    blocked_after: float = 30.0
    # The shortest silence that is reported as NoProgress. None reports none.
    no_progress_after: float | None = 600.0
    read_logs: bool = True
    # True if a failure's log is kept in a ConfigMap.
    keep_logs: bool = True
    # The labels and conditions that mark a node as unhealthy, each with its value. Without any,
    # nodes are watched only for jobs that save before a stop.
    unhealthy_node_signals: tuple[tuple[str, str], ...] = ()
    # The extended resources and DeviceClasses that count as accelerators, beside those we know.
    accelerators: tuple[str, ...] = ()
    # Follows `svc` in the addresses that jobs are given. Without it, DNS search paths do the rest.
    cluster_domain: str = ""
    # "volcano", the name of a scheduler that runs scheduler-plugins' coscheduling, or empty.
    gang_scheduler: str = ""
    kubectl_delivery_image: str = "ghcr.io/kubeflow/training-v1/kubectl-delivery:latest"
    # Both its requests and its limits.
    kubectl_delivery_resources: Mapping[str, str] = field(default_factory=_delivery_resources)
    init_container_image: str = "alpine:3.10"
    init_container_max_tries: int = 100
    # The text of training-operator's template file, which replaces our init container.
    init_container_template: str | None = None
    init_container_resources: Mapping[str, Mapping[str, str]] = field(
        default_factory=_init_container_resources
    )
    # OpenShift's admission gives a user to each container that names none.
    on_openshift: bool = False
    # By annotation, the value for jobs that lack it.
    recovery_defaults: Mapping[str, str] = field(default_factory=dict)
    # The same for fields of the run policy, by their annotation on a Namespace.
    run_policy_defaults: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class HistorySettings:
    """The bounds on the records that outlive jobs."""

    enabled: bool = True
    # In seconds from the end of the job.
    max_age: float = 30 * 24 * 3600
    # For each namespace.
    max_records: int = 1000
    # Of one record. That of a job with dozens of restarts still fits whole.
    max_bytes: int = 32 * 1024


@dataclass(frozen=True, kw_only=True)
class Settings:
    """What shapes the controller."""

    jobs: JobSettings = field(default_factory=JobSettings)
    history: HistorySettings = field(default_factory=HistorySettings)
    # The kinds to serve, in lower case. Empty means all of kubeflow.org.
    schemes: tuple[str, ...] = ()
    # True if TrainJob is served beside those.
    trainjob: bool = False
    # None means all of them.
    namespace: str | None = None
    threads: int = 4
    leader_elect: bool = False
    # Empty means the defaults in `lease`.
    lease_namespace: str = ""
    lease_name: str = ""
    # None means to wait, unready, for as long as it takes.
    cache_sync_timeout: float | None = None
    # The range of a watch's length, and so how long a silent one goes unnoticed. Far below
    # client-go's, since to renew one costs a single request.
    watch_timeout: tuple[int, int] = (60, 120)
    # A pass makes a few rounds of requests, each with a deadline. One this long is not waiting
    # for the API server.
    wedged_after: float = 600.0

    def lease(self, own_namespace: str) -> tuple[str, str] | None:
        """The namespace and name of the Lease, if there is an election."""
        name = self.lease_name or install_name(self.namespace)
        return (self.lease_namespace or own_namespace, name) if self.leader_elect else None


def install_name(served_namespace: str | None) -> str:
    """Installs that serve different namespaces share a cluster, and so need names of their own."""
    return f"{served_namespace}-trainwarden" if served_namespace else "trainwarden"
