"""The whole install, as YAML."""

from collections.abc import Sequence
from importlib.metadata import version

import yaml

from controller.install.crds import crd
from controller.install.workload import NAME, workload
from controller.kinds import enabled_kinds
from controller.settings import JobSettings


class _Dumper(getattr(yaml, "CSafeDumper", yaml.SafeDumper)):  # type: ignore[misc]
    def ignore_aliases(self, data: object) -> bool:
        return True


def render(
    *,
    crds_only: bool = False,
    no_crds: bool = False,
    namespace: str = NAME,
    image: str | None = None,
    schemes: Sequence[str] = (),
    mpijob_version: str | None = None,
) -> str:
    # Under CRDs that are not ours, either version of MPIJob may be the one installed.
    mpi_versions = [mpijob_version] if mpijob_version else ["v2beta1", *(["v1"] if no_crds else [])]
    kinds = [
        kind
        for kind in enabled_kinds(schemes, JobSettings())
        if kind.name != "MPIJob" or kind.resource.version in mpi_versions
    ]
    documents = [] if no_crds else [crd(kind) for kind in kinds]
    if not crds_only:
        arguments = [f"--enable-scheme={scheme}" for scheme in schemes]
        documents += workload(kinds, namespace, image or f"{NAME}:{version(NAME)}", arguments)
    return yaml.dump_all(documents, Dumper=_Dumper, sort_keys=False, width=100)
