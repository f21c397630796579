"""The whole install, as YAML."""

from typing import Any

import yaml

from controller.api.schema import Json
from controller.install import rbac
from controller.install.crds import crds_of
from controller.install.options import Install
from controller.install.workload import workload


class _Dumper(getattr(yaml, "CSafeDumper", yaml.SafeDumper)):  # type: ignore[misc]
    def ignore_aliases(self, data: object) -> bool:
        return True


def documents(
    *,
    crds_only: bool = False,
    no_crds: bool = False,
    for_delete: bool = False,
    mpijob_version: str | None = None,
    **options: Any,
) -> list[Json]:
    """The objects of an install. `options` are those of `Install`.

    `for_delete` leaves out the CRDs and the Namespace, because deleting either deletes jobs.
    """
    # Under CRDs that are not ours, either version of MPIJob may be the one installed.
    default_versions = ("v2beta1", "v1") if no_crds else ("v2beta1",)
    versions = (mpijob_version,) if mpijob_version else default_versions
    install = Install(mpijob_versions=versions, **options)
    crds = [] if no_crds or for_delete else [each for k in install.kinds for each in crds_of(k)]
    if crds_only:
        return crds
    return [
        *crds,
        *([] if for_delete else _namespace(install)),
        *rbac.of_controller(install),
        *rbac.of_users(install),
        *workload(install),
    ]


def render(**options: Any) -> str:
    """`options` are those of `documents`."""
    return to_yaml(documents(**options))


def to_yaml(objects: list[Json]) -> str:
    return yaml.dump_all(objects, Dumper=_Dumper, sort_keys=False, width=100)


def _namespace(install: Install) -> list[Json]:
    if install.namespace == install.watch_namespace:
        return []  # To delete these manifests must not delete the jobs.
    return [{"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": install.namespace}}]
