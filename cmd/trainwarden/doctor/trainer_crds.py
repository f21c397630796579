"""Tells which release TrainJob's CRDs are from, since each stores other fields than the next."""

import msgspec

from controller.api.schema import Json
from controller.install.crds import writable
from controller.kinds.trainjob.names import GROUP, TRAIN_JOBS
from controller.kinds.trainjob.schema import JOB_SPEC
from controller.kube.resources import CRDS, Resource
from trainwarden.doctor.checks import OK, WARNING, Answers
from trainwarden.session import Session

_SWEEPS = Resource(GROUP, "v1alpha1", "optimizationjobs", "OptimizationJob")
# From the newest release to the oldest, a field that it was the first to have. Releases do not
# label their CRDs.
_FIRST_WITH = {
    "resourceClaimsPerNode": "2.4 or later",
    "terminationGracePeriodSeconds": "2.3",
    "runtimePatches": "2.2",
    "podTemplateOverrides": "2.1",
    "podSpecOverrides": "2.0",
}
_REPLACE = (
    "trainwarden manifests --crds --enable-scheme=trainjob | "
    "kubectl apply --server-side --force-conflicts -f -"
)


def check(session: Session) -> Answers:
    if session.serves(TRAIN_JOBS):
        yield judge(msgspec.json.decode(session.client.get(CRDS, None, str(TRAIN_JOBS))))
    if session.serves(_SWEEPS):
        finding = f"the CRD of {_SWEEPS.kind} is installed, but trainwarden does not run those"
        yield WARNING, finding, "run a sweep with `trainwarden submit --set`"


def judge(crd: Json) -> tuple[str, str] | tuple[str, str, str]:
    spec = crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"].get("spec", {})
    fields = _field_names(spec)
    if writable([crd])[0]:
        if _field_names(JOB_SPEC.openapi()) <= fields:
            return OK, "TrainJob's CRDs are trainwarden's"
        finding = "TrainJob's CRDs are from an earlier trainwarden, and lack some of its fields"
        return WARNING, finding, _REPLACE
    release = next((name for field, name in _FIRST_WITH.items() if field in fields), None)
    finding = (
        f"TrainJob's CRDs are those of Trainer {release}"
        if release
        else "TrainJob's CRDs are unknown"
    )
    if "runtimePatches" in fields:
        return OK, finding
    lost = "they are older than 2.2, and do not store runtimePatches or activeDeadlineSeconds"
    return WARNING, f"{finding}: {lost}", f"once no TrainJob runs: {_REPLACE}"


def _field_names(schema: Json) -> set[str]:
    fields = schema.get("properties", {})
    inner = [*fields.values(), *([schema["items"]] if "items" in schema else ())]
    return set(fields).union(*map(_field_names, inner))
