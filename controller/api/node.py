"""A cached node, cut down to what health checkers say of it."""

from collections.abc import Iterable

from msgspec import field

from controller.api.objects import ObservedCondition, Slim, find_condition
from controller.api.text import shorten

# Those of IBM's Autopilot, EKS's node monitoring agent and node-problem-detector.
USUAL_SIGNALS = (
    ("autopilot.ibm.com/gpuhealth", "EVICT"),
    ("AcceleratedHardwareReady", "False"),
    ("KernelDeadlock", "True"),
    ("ReadonlyFilesystem", "True"),
)
_MAX_WORDS = 200


class NodeMetadata(Slim, frozen=True):
    name: str
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    labels: dict[str, str] = field(default_factory=dict)


class NodeStatus(Slim, frozen=True):
    conditions: tuple[ObservedCondition, ...] = ()


class Node(Slim, frozen=True):
    metadata: NodeMetadata
    status: NodeStatus = NodeStatus()
    # As in "has the condition KernelDeadlock=True". Empty if it is healthy.
    trouble: str = ""

    def judged_by(self, signals: Iterable[tuple[str, str]]) -> "Node":
        """What to keep in the cache."""
        found = self.metadata
        trouble = next(filter(None, (self._shows(key, value) for key, value in signals)), "")
        metadata = NodeMetadata(found.name, "", found.uid, found.resource_version)
        return Node(metadata, trouble=trouble)

    def _shows(self, key: str, value: str) -> str:
        condition = find_condition(self.status.conditions, key)
        if condition.type and condition.status == value:
            words = shorten(condition.message or condition.reason, _MAX_WORDS)
            return f"has the condition {key}={value}" + (f" ({words})" if words else "")
        return f"has the label {key}={value}" if self.metadata.labels.get(key) == value else ""
