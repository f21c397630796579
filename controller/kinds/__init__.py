"""The kinds of job that we serve. Adding one is a module here and a line below."""

from controller.kinds.mpi import MPIJob
from controller.kinds.pytorch import PyTorchJob
from controller.model.kind import Kind

KINDS: tuple[type[Kind], ...] = (
    PyTorchJob,
    MPIJob,
)
