"""Builds the TrainJob and its TrainingRuntime for one job."""

from controller.api import labels
from controller.api.limits import MAX_NAME_LENGTH
from controller.api.schema import Json
from trainwarden.convert import mpi, restarts, run_policy, training
from trainwarden.convert.layout import LAUNCHER, Layout
from trainwarden.convert.pods import main_container
from trainwarden.convert.source import Source

CONVERTERS = {
    "PyTorchJob": training.layout,
    "JAXJob": training.layout,
    "XGBoostJob": training.layout,
    "MPIJob": mpi.layout,
}

_GROUP = "trainer.kubeflow.org"
_API_VERSION = f"{_GROUP}/v1alpha1"
_RUNTIME = "TrainingRuntime"
# The most items in `trainer.command` or `trainer.args`. A runtime's container has no limit.
_MAX_WORDS = 128
_RECORDS = (*labels.OUR_RECORDS, "kubectl.kubernetes.io/last-applied-configuration")


def to_trainjob(source: Source) -> tuple[Json, Json]:
    """The runtime and the job. They are of no use if `source` then has errors."""
    layout = CONVERTERS[source.job.kind.name](source)
    _check_name(source, layout)
    metadata = _metadata(source, layout)
    name = metadata.get("name") or metadata["generateName"].rstrip("-")
    main = main_container(layout.lead.template)
    words = {k: main.pop(k) for k in ("command", "args") if 0 < len(main.get(k, ())) <= _MAX_WORDS}
    runtime = {
        "apiVersion": _API_VERSION,
        "kind": _RUNTIME,
        "metadata": {
            "name": name,
            **({"namespace": metadata["namespace"]} if "namespace" in metadata else {}),
            "labels": {f"{_GROUP}/framework": layout.framework},
        },
        "spec": _runtime_spec(source, layout),
    }
    spec = {
        "runtimeRef": {"apiGroup": _GROUP, "kind": _RUNTIME, "name": name},
        **run_policy.of_trainjob(source),
        "trainer": {**layout.trainer, **words},
    }
    trainjob = {"apiVersion": _API_VERSION, "kind": "TrainJob", "metadata": metadata, "spec": spec}
    return runtime, trainjob


def _runtime_spec(source: Source, layout: Layout) -> Json:
    spec: Json = {"mlPolicy": layout.ml_policy, "template": {}}
    run_policy.join_gang(source, layout.replicated_jobs, spec)
    jobset = run_policy.of_jobset(source)
    if layout.lead.name == LAUNCHER:
        jobset["successPolicy"] = {"operator": "All", "targetReplicatedJobs": [LAUNCHER]}
    entries = []
    job_specs = restarts.job_specs(source, layout.replicated_jobs)
    for each, job_spec in zip(layout.replicated_jobs, job_specs, strict=True):
        entry: Json = {"name": each.name}
        if each.waits_for:
            entry["dependsOn"] = [{"name": each.waits_for, "status": "Ready"}]
        ancestor = {"metadata": {"labels": {f"{_GROUP}/trainjob-ancestor-step": "trainer"}}}
        entry["template"] = {**(ancestor if each is layout.lead else {}), "spec": job_spec}
        entries.append(entry)
    spec["template"]["spec"] = {**jobset, "replicatedJobs": entries}
    return spec


def _metadata(source: Source, layout: Layout) -> Json:
    keys = ("name", "generateName", "namespace", "labels", "annotations")
    metadata = {key: source.take(f"metadata.{key}") for key in keys}
    annotations = metadata["annotations"] = dict(source.job.metadata.annotations)
    for key in _RECORDS:
        if annotations.pop(key, None) is not None:
            source.warn(f"metadata.annotations[{key}]", "is left out: it records the old job")
    if labels.FAILURE_POLICY in annotations:
        annotations[labels.FAILURE_POLICY] = restarts.failure_policy(source, layout.replicated_jobs)
    return {key: value for key, value in metadata.items() if value}


def _check_name(source: Source, layout: Layout) -> None:
    """By JobSet's rule, which leaves room for a pod's random suffix."""
    name = source.job.name
    path = "metadata.name" if source.peek("metadata.name") else "metadata.generateName"
    suffixes = (f"-{each.name}-0-{each.pods - 1}-xxxxx" for each in layout.replicated_jobs)
    if len(name) > (room := MAX_NAME_LENGTH - max(map(len, suffixes))):
        problem = f"gives a name of {len(name)} characters, and this TrainJob's may have {room}"
        source.refuse(path, f"{problem}; shorten it")
    if name[0].isdigit():
        source.refuse(path, "must start with a letter, because a TrainJob's Service has its name")
