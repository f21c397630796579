"""JobSet's exclusive placement: each Job has one domain, such as a TPU slice, to itself."""

from controller.api.schema import Json
from controller.kinds.trainjob.jobset import JobSet, ReplicatedJob
from controller.kinds.trainjob.names import JOBSET_PREFIX

# Its value is the node label that names the domains.
EXCLUSIVE = f"alpha.{JOBSET_PREFIX}exclusive-topology"
# With it, JobSet goes by labels that a script has put on the nodes beforehand.
BY_NODE_LABELS = f"alpha.{JOBSET_PREFIX}node-selector"

_NODE_LABEL = f"alpha.{JOBSET_PREFIX}namespaced-job"
_NODE_TAINT = f"alpha.{JOBSET_PREFIX}no-schedule"
_JOB_KEY = f"{JOBSET_PREFIX}job-key"
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def annotations_for(jobset: JobSet, job: ReplicatedJob) -> Json:
    """The JobSet's annotations, with the Job's own over them."""
    of_job: Json = job.fields["template"]["metadata"].get("annotations", {})
    return {**jobset.metadata.get("annotations", {}), **of_job}


def place(jobset: JobSet, job: ReplicatedJob, pod: Json, node_label_value: str) -> None:
    annotations, spec = annotations_for(jobset, job), pod["spec"]
    if not (domain := annotations.get(EXCLUSIVE)):
        return
    if BY_NODE_LABELS in annotations:
        spec["nodeSelector"] = spec.get("nodeSelector", {}) | {_NODE_LABEL: node_label_value}
        toleration = {"key": _NODE_TAINT, "operator": "Exists", "effect": "NoSchedule"}
        spec["tolerations"] = [*spec.get("tolerations", ()), toleration]
        return
    # JobSet gives these rules to pod 0, and has the others wait for it. Here all pods get them.
    own = {"key": _JOB_KEY, "values": [pod["metadata"]["labels"][_JOB_KEY]]}
    selectors = {
        "podAffinity": [own | {"operator": "In"}],
        "podAntiAffinity": [{"key": _JOB_KEY, "operator": "Exists"}, own | {"operator": "NotIn"}],
    }
    affinity = spec["affinity"] = dict(spec.get("affinity", {}))
    for kind, expressions in selectors.items():
        selector = {"matchExpressions": expressions}
        term = {"labelSelector": selector, "topologyKey": domain, "namespaceSelector": {}}
        given = affinity.get(kind, {})
        affinity[kind] = given | {_REQUIRED: [*given.get(_REQUIRED, ()), term]}
