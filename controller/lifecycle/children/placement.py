"""Keeps a job's new pods off the nodes that it avoids."""

from controller.api import labels
from controller.api.schema import Json
from controller.api.state import JobState

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
_HIGHEST_WEIGHT = 100


def ruled_out(state: JobState) -> str:
    """The annotation of a new pod that has the requirement. Empty if there is none."""
    return "" if state.run.avoids_loosely else ",".join(state.avoided_nodes)


def avoid_nodes(state: JobState, pod: Json) -> None:
    spec = pod["spec"]
    # A kubelet rejects a pod that names its node and also rules it out.
    if not state.avoided_nodes or spec.get("nodeName"):
        return
    # A requirement on a field takes exactly one value.
    others = [
        {"key": "metadata.name", "operator": "NotIn", "values": [name]}
        for name in state.avoided_nodes
    ]
    affinity = spec.get("affinity") or {}
    of_nodes = dict(affinity.get("nodeAffinity") or {})
    if state.run.avoids_loosely:
        preference = {"weight": _HIGHEST_WEIGHT, "preference": {"matchFields": others}}
        of_nodes[_PREFERRED] = [*(of_nodes.get(_PREFERRED) or ()), preference]
    else:
        # A node needs to match only one term, so each gets the requirement.
        given = (of_nodes.get(_REQUIRED) or {}).get("nodeSelectorTerms") or ()
        terms = [
            term | {"matchFields": [*(term.get("matchFields") or ()), *others]}
            for term in list(filter(None, given)) or [{}]
        ]
        of_nodes[_REQUIRED] = {"nodeSelectorTerms": terms}
        pod["metadata"].setdefault("annotations", {})[labels.AVOIDED_NODES] = ruled_out(state)
    spec["affinity"] = affinity | {"nodeAffinity": of_nodes}
