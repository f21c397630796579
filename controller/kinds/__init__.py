"""The kinds of job that we serve. Adding one takes a subclass of `Kind` and a line below."""

from collections.abc import Collection

from controller.api.job import Kind
from controller.kinds.frameworks import JAXJob, MXJob, PaddleJob, TFJob, XGBoostJob
from controller.kinds.kubeflow import KubeflowKind
from controller.kinds.mpi import MPIJob, MPIJobV1
from controller.kinds.pytorch import PyTorchJob
from controller.settings import JobSettings

# Those of kubeflow.org. Of two versions of one kind, the first is preferred.
KINDS: tuple[type[KubeflowKind], ...] = (
    PyTorchJob,
    MPIJob,
    MPIJobV1,
    TFJob,
    XGBoostJob,
    JAXJob,
    PaddleJob,
    MXJob,
)


TRAINJOB = "trainjob"


def enabled_kinds(
    names: Collection[str], settings: JobSettings, *, trainjob: bool = False
) -> list[Kind]:
    """Those named, in lower case, or else all of `KINDS`. TrainJob has to be asked for."""
    kinds: list[Kind] = [
        k(settings) for k in KINDS if not names or k.resource.kind.lower() in names
    ]
    if trainjob or TRAINJOB in names:
        # Imported late, since most controllers never need it.
        from controller.kinds.trainjob.kind import TrainJob

        kinds.append(TrainJob(settings))
    return kinds
