"""The whole install, as YAML."""

from typing import Any

import yaml

from controller.install import rbac
from controller.install.crds import crd
from controller.install.options import Install
from controller.install.workload import workload
from controller.model.schema import Json


class _Dumper(getattr(yaml, "CSafeDumper", yaml.SafeDumper)):  # type: ignore[misc]
    def ignore_aliases(self, data: object) -> bool:
        return True


def render(
    *,
    crds_only: bool = False,
    no_crds: bool = False,
    mpijob_version: str | None = None,
    **options: Any,
) -> str:
    """`options` are those of `Install`."""
    # Under CRDs that are not ours, either version of MPIJob may be the one installed.
    default_versions = ("v2beta1", "v1") if no_crds else ("v2beta1",)
    versions = (mpijob_version,) if mpijob_version else default_versions
    install = Install(mpijob_versions=versions, **options)
    documents = [] if no_crds else [crd(kind) for kind in install.kinds]
    if not crds_only:
        documents += _namespace(install)
        documents += rbac.of_controller(install) + rbac.of_users(install) + workload(install)
    return yaml.dump_all(documents, Dumper=_Dumper, sort_keys=False, width=100)


def _namespace(install: Install) -> list[Json]:
    if install.namespace == install.watch_namespace:
        return []  # To delete these manifests must not delete the jobs.
    return [{"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": install.namespace}}]
