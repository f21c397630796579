"""Cached objects that belong to no job, cut down to the fields that decisions read.

They are Namespaces, nodes, ResourceQuotas, LimitRanges, and Kueue's Workloads.
"""

from collections.abc import Iterable
from typing import Self

from msgspec import field
from msgspec.structs import replace

from controller.api import labels
from controller.api.objects import (
    Child,
    Metadata,
    ObservedCondition,
    OpenMetadata,
    Slim,
    find_condition,
)
from controller.api.quantities import parse_quantity
from controller.api.text import shorten

# NVSentinel sets these conditions to True for a fatal fault. Lesser faults are only events.
_GPU_WATCHES = (
    "Mem",
    "Nvlink",
    "Pcie",
    "Thermal",
    "Power",
    "Inforom",
    "Sm",
    "Mcu",
    "Pmu",
    "Driver",
)
_OF_NVSENTINEL = (
    *(f"Gpu{each}Watch" for each in _GPU_WATCHES),
    *("SysLogsXIDError", "SysLogsSXIDError", "SysLogsGPUFallenOff"),
)
_OF_AKS = (
    *("GPUMissing", "XIDErrors", "NVLinkStatusInactive", "IBLinkFlapping"),
    *("GPUClockThrottling", "UnhealthyNvidiaDevicePlugin"),
)
# How IBM's Autopilot, EKS's node monitoring agent, node-problem-detector and those two mark a bad
# node.
USUAL_SIGNALS = (
    ("autopilot.ibm.com/gpuhealth", "EVICT"),
    ("AcceleratedHardwareReady", "False"),
    ("KernelDeadlock", "True"),
    ("ReadonlyFilesystem", "True"),
    *((each, "True") for each in (*_OF_NVSENTINEL, *_OF_AKS)),
)
# With a cordon, each shows that NVSentinel waits for the node's pods to end, by default without
# limit. Its label also covers the checks that we do not know by name.
_QUARANTINE_SIGNALS = (
    *((each, "True") for each in _OF_NVSENTINEL),
    *(
        ("dgxc.nvidia.com/nvsentinel-state", each)
        for each in ("quarantined", "draining", "drain-failed")
    ),
)
# Each promises that its node is drained and removed. A cordon, a rebalance recommendation and the
# autoscaler's mark on a candidate promise nothing.
REMOVAL_TAINTS = (
    "aws-node-termination-handler/spot-itn",
    "aws-node-termination-handler/asg-lifecycle-termination",
    "aws-node-termination-handler/scheduled-maintenance",
    "cloud.google.com/impending-node-termination",
    "karpenter.sh/disrupted",
    "ToBeDeletedByClusterAutoscaler",
)
# AKS sets this condition for every event of the VM. A freeze only pauses it for some seconds.
_AKS_EVENT, _AKS_HARMLESS_EVENT = "VMEventScheduled", "Freeze"
_MAX_WORDS = 200
# Reasons of Evicted begin with one of these after a deactivation. The second is of older releases.
_DEACTIVATIONS = ("Deactivated", "InactiveWorkload")


class Namespace(Slim, frozen=True):
    metadata: OpenMetadata

    def trimmed(self) -> Self:
        found = self.metadata.annotations.items()
        ours = {key: text for key, text in found if key.startswith(labels.OUR_PREFIX)}
        return replace(
            self, metadata=replace(self.metadata, labels={}, annotations=ours, managed_fields=())
        )


class NodeStatus(Slim, frozen=True):
    conditions: tuple[ObservedCondition, ...] = ()


class Taint(Slim, frozen=True):
    key: str = ""
    effect: str = ""


_CORDON = Taint("node.kubernetes.io/unschedulable", "NoSchedule")


class NodeSpec(Slim, frozen=True):
    unschedulable: bool = False
    taints: tuple[Taint, ...] = ()


class Removal(Slim, frozen=True):
    """What shows that a node is about to be removed, or is out of service for a repair."""

    # As in "has the taint karpenter.sh/disrupted".
    sign: str
    taint: Taint | None = None
    # True if the node is faulty, and no drain may ever come because its repair waits for the pods.
    is_quarantine: bool = False


class Node(Slim, frozen=True):
    metadata: OpenMetadata
    spec: NodeSpec = NodeSpec()
    status: NodeStatus = NodeStatus()
    # As in "has the condition KernelDeadlock=True". Empty if it is healthy.
    trouble: str = ""
    removal: Removal | None = None

    def judged_by(self, signals: Iterable[tuple[str, str]]) -> "Node":
        """What to keep in the cache: its name, the first of the `signals`, and any removal."""
        metadata = replace(self.metadata, labels={}, annotations={}, managed_fields=())
        return Node(metadata, trouble=self._first_of(signals), removal=self._removal())

    def _removal(self) -> Removal | None:
        for taint in self.spec.taints:
            if taint.key in REMOVAL_TAINTS:
                return Removal(f"has the taint {taint.key}", taint)
        event = find_condition(self.status.conditions, _AKS_EVENT)
        if event.status == "True" and _AKS_HARMLESS_EVENT not in f"{event.reason} {event.message}":
            return Removal(self._shows(_AKS_EVENT, "True"))
        if self.spec.unschedulable and (sign := self._first_of(_QUARANTINE_SIGNALS)):
            return Removal(f"is cordoned and {sign}", _CORDON, is_quarantine=True)
        return None

    def _first_of(self, signals: Iterable[tuple[str, str]]) -> str:
        return next(filter(None, (self._shows(key, value) for key, value in signals)), "")

    def _shows(self, key: str, value: str) -> str:
        condition = find_condition(self.status.conditions, key)
        if condition.type and condition.status == value:
            words = shorten(condition.message or condition.reason, _MAX_WORDS)
            return f"has the condition {key}={value}" + (f" ({words})" if words else "")
        return f"has the label {key}={value}" if self.metadata.labels.get(key) == value else ""


class ScopeRequirement(Slim, frozen=True):
    scope_name: str = ""
    operator: str = "Exists"
    values: tuple[str, ...] = ()


class _ScopeSelector(Slim, frozen=True):
    match_expressions: tuple[ScopeRequirement, ...] = ()


class _QuotaSpec(Slim, frozen=True):
    hard: dict[str, str] = field(default_factory=dict)
    scopes: tuple[str, ...] = ()
    scope_selector: _ScopeSelector = _ScopeSelector()


class _QuotaStatus(Slim, frozen=True):
    hard: dict[str, str] = field(default_factory=dict)
    used: dict[str, str] = field(default_factory=dict)


class Quota(Slim, frozen=True):
    metadata: Metadata
    spec: _QuotaSpec = _QuotaSpec()
    status: _QuotaStatus = _QuotaStatus()

    @property
    def hard(self) -> dict[str, str]:
        """Admission goes by the status, which follows the spec a moment later."""
        return self.status.hard or self.spec.hard

    @property
    def scopes(self) -> tuple[ScopeRequirement, ...]:
        """The quota counts an object that meets all of these."""
        return *map(ScopeRequirement, self.spec.scopes), *self.spec.scope_selector.match_expressions

    @property
    def rules(self) -> object:
        """All that decides what the quota counts, but not how much of it is allowed."""
        return self.hard.keys(), self.scopes

    def limit(self, resource: str) -> int:
        return parse_quantity(self.hard[resource])

    def used(self, resource: str) -> int:
        return parse_quantity(self.status.used.get(resource, "0"))


class _Limit(Slim, frozen=True):
    type: str = ""
    default: dict[str, str] = field(default_factory=dict)
    default_request: dict[str, str] = field(default_factory=dict)


class _LimitRangeSpec(Slim, frozen=True):
    limits: tuple[_Limit, ...] = ()


class LimitRange(Slim, frozen=True):
    metadata: Metadata
    spec: _LimitRangeSpec = _LimitRangeSpec()

    @property
    def rules(self) -> object:
        return self.spec


class _WorkloadSpec(Slim, frozen=True):
    active: bool = True


class AdmissionCheck(Slim, frozen=True):
    name: str = ""
    state: str = ""
    message: str = ""


class _WorkloadStatus(Slim, frozen=True):
    conditions: tuple[ObservedCondition, ...] = ()
    admission_checks: tuple[AdmissionCheck, ...] = ()


class Workload(Child, frozen=True):
    spec: _WorkloadSpec = _WorkloadSpec()
    status: _WorkloadStatus = _WorkloadStatus()

    def condition(self, type_: str) -> ObservedCondition:
        return find_condition(self.status.conditions, type_)

    @property
    def eviction(self) -> ObservedCondition | None:
        """Why it lost its quota. Kueue still shows a deactivation that has been undone."""
        evicted = self.condition("Evicted")
        is_undone = self.spec.active and evicted.reason.startswith(_DEACTIVATIONS)
        return evicted if evicted.status == "True" and not is_undone else None
