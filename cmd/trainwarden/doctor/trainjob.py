"""The checks for TrainJob: its CRDs and runtimes, what Trainer left, and what Kueue needs."""

from collections.abc import Iterator
from datetime import UTC, datetime

from controller.api.objects import Child, ReferencedObject
from controller.api.text import count, name_some
from controller.cluster.other_operators import find_other_operators
from controller.kinds.trainjob.checks import runtime_faults
from controller.kinds.trainjob.names import CLUSTER_RUNTIMES, GROUP, RUNTIMES, TRAIN_JOBS
from controller.kinds.trainjob.runtime import read_runtime
from controller.kube.discovery import served_resources
from controller.kube.resources import JOB_SETS, WORKLOADS, Resource
from trainwarden.doctor.answers import FAILED, OK, WARNING, Answers
from trainwarden.session import Session

# Releases of Trainer before 2.3 put it on runtimes, and only Trainer removes it.
_FINALIZER = f"{GROUP}/resource-in-use"


def check_trainjob(session: Session, *, is_served: bool) -> Answers:
    """`is_served` says whether a controller of ours is meant to run TrainJobs."""
    absent = [r for r in (TRAIN_JOBS, RUNTIMES, CLUSTER_RUNTIMES) if not _is_installed(session, r)]
    if TRAIN_JOBS not in absent:
        yield from _kueue(session)
    if not is_served:
        if TRAIN_JOBS not in absent:
            yield from _someone_else(session)
    elif absent:
        fix = "trainwarden manifests --crds --enable-scheme=trainjob | kubectl apply -f -"
        yield FAILED, f"no CRD is installed for {', '.join(r.kind for r in absent)}", fix
    else:
        yield from _runtimes(session)
        yield from _jobsets(session)


def _is_installed(session: Session, resource: Resource) -> bool:
    return (resource.version, resource.plural) in served_resources(session.client, resource.group)


def _kueue(session: Session) -> Answers:
    has_kueue = any(_is_installed(session, each) for each in WORKLOADS)
    if has_kueue and not _is_installed(session, JOB_SETS):
        yield (
            FAILED,
            "Kueue exits within minutes where TrainJob's CRD is installed and JobSet's is not",
            f"apply the CRD {JOB_SETS} from a JobSet release; its controller is not needed",
        )


def _someone_else(session: Session) -> Answers:
    def signs(trainjob: bool) -> set[str]:
        now = datetime.now(UTC)
        return set(find_other_operators(session.client, now, trainjob=trainjob, strict=True))

    if signs(True) - signs(False):
        yield OK, "left to Kubeflow Trainer, which is running"
    else:
        fix = "give --trainjob to the controller or, if it is not in the cluster, to doctor"
        yield WARNING, "its CRD is installed, but nothing is seen to run TrainJobs", fix


def _runtimes(session: Session) -> Answers:
    found = [
        (resource, each)
        for resource in (CLUSTER_RUNTIMES, RUNTIMES)
        for each in session.each(resource, ReferencedObject, session.given_namespace)
    ]
    problems = list(_problems(found))
    yield from problems
    if not found:
        yield (
            WARNING,
            "there is no runtime",
            "trainwarden manifests --runtimes | kubectl apply -f -",
        )
    elif not problems:
        yield (
            OK,
            f"{count(len(found), 'runtime')}: {name_some([each.name for _, each in found], 6)}",
        )


def _problems(found: list[tuple[Resource, ReferencedObject]]) -> Iterator[tuple[str, str, str]]:
    for resource, each in found:
        where = f" -n {each.metadata.namespace}" * resource.namespaced
        what = f"{resource.kind.lower()} {each.name}{where}"
        if faults := runtime_faults(read_runtime(resource, each.name, bytes(each.spec))):
            fix = f"kubectl get {what} -o yaml | trainwarden validate -"
            yield WARNING, f"every job of this runtime would fail: {faults[0]}", fix
        if _FINALIZER in each.metadata.finalizers:
            finding = f"{what} cannot be deleted: it has Trainer's finalizer {_FINALIZER}"
            yield WARNING, finding, f"remove it with: kubectl edit {what}"


def _jobsets(session: Session) -> Answers:
    if not _is_installed(session, JOB_SETS):
        return
    jobsets = session.each(JOB_SETS, Child, session.given_namespace)
    names = [f"{j.metadata.namespace}/{j.name}" for j in jobsets if j.owner.kind == TRAIN_JOBS.kind]
    if names:
        yield (
            WARNING,
            f"TrainJobs that own a JobSet are left alone: {name_some(names)}",
            "delete them once they have ended, or submit them again",
        )
