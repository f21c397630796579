"""JobSet's exclusive placement: each Job has one domain, such as a TPU slice, to itself."""

from controller.api.schema import Json
from controller.kinds.trainjob.jobset import JobSet, ReplicatedJob
from controller.kinds.trainjob.names import JOBSET_PREFIX

# Its value is the node label that names the domains.
EXCLUSIVE = f"alpha.{JOBSET_PREFIX}exclusive-topology"
# With it, JobSet goes by labels that a script has put on the nodes beforehand.
BY_NODE_LABELS = f"alpha.{JOBSET_PREFIX}node-selector"

_JOB_KEY = f"{JOBSET_PREFIX}job-key"
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def place(jobset: JobSet, job: ReplicatedJob, pod: Json) -> None:
    """JobSet gives these rules to pod 0, and has the others wait for it. Here all pods get them."""
    of_job = job.fields["template"]["metadata"].get("annotations", {})
    domain = of_job.get(EXCLUSIVE) or jobset.metadata.get("annotations", {}).get(EXCLUSIVE)
    if not domain:
        return
    own = {"key": _JOB_KEY, "values": [pod["metadata"]["labels"][_JOB_KEY]]}
    selectors = {
        "podAffinity": [own | {"operator": "In"}],
        "podAntiAffinity": [{"key": _JOB_KEY, "operator": "Exists"}, own | {"operator": "NotIn"}],
    }
    affinity = pod["spec"]["affinity"] = dict(pod["spec"].get("affinity", {}))
    for kind, expressions in selectors.items():
        selector = {"matchExpressions": expressions}
        term = {"labelSelector": selector, "topologyKey": domain, "namespaceSelector": {}}
        given = affinity.get(kind, {})
        affinity[kind] = given | {_REQUIRED: [*given.get(_REQUIRED, ()), term]}
