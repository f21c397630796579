"""Kueue's Workloads, as Kueue v0.19 writes them. Kueue itself does not run here."""

from controller.kube.resources import WORKLOADS
from tests.support.admission import named
from tests.support.lifecycle import name_of, uid_of

WORKLOAD = WORKLOADS[0]
QUEUE_LABEL = "kueue.x-k8s.io/queue-name"

_ANYTHING = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
_VERSION = {"name": WORKLOAD.version, "served": True, "storage": True}
CRD = named(
    "CustomResourceDefinition",
    str(WORKLOAD),
    "apiextensions.k8s.io/v1",
    spec={
        "group": WORKLOAD.group,
        "scope": "Namespaced",
        "names": {"kind": WORKLOAD.kind, "plural": WORKLOAD.plural},
        "versions": [{**_VERSION, "schema": {"openAPIV3Schema": _ANYTHING}}],
    },
)


def queued(job, queue="team"):
    job["metadata"]["labels"] = {QUEUE_LABEL: queue}
    job["spec"].setdefault("runPolicy", {})["suspend"] = True
    return job


def workload_of(job, *conditions, active=True):
    """Each condition is its type, status, reason and message."""
    keys = ("type", "status", "reason", "message")
    status = {"conditions": [dict(zip(keys, each, strict=True)) for each in conditions]}
    name = f"{job['kind'].lower()}-{name_of(job)}"
    workload = named("Workload", name, WORKLOAD.api_version, spec={"active": active}, status=status)
    owner = {key: job[key] for key in ("apiVersion", "kind")}
    owner |= {"name": name_of(job), "uid": uid_of(job), "controller": True}
    workload["metadata"]["ownerReferences"] = [owner]
    workload["metadata"]["labels"] = {"kueue.x-k8s.io/job-uid": uid_of(job)}
    return workload
