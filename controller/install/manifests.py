"""The objects of an install, in two parts.

Deleting a CRD deletes every job of its kind, so the CRDs are kept apart from the controller's own
objects. Neither part has a Namespace, because deleting that deletes everything in it.
"""

from dataclasses import replace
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


def crds(install: Install) -> list[Json]:
    return [crd for kind in install.kinds for crd in crds_of(kind)]


def controller_objects(install: Install) -> list[Json]:
    """All of these can be deleted while jobs run."""
    return [*rbac.of_controller(install), *rbac.of_users(install), *workload(install)]


def possible_objects(install: Install) -> list[Json]:
    """Those that the install has under any flags, to find what an earlier run applied."""
    return controller_objects(replace(install, replicas=2, webhook=True, trainjob=True))


def render(*, crds_only: bool = False, **options: Any) -> str:
    """Both parts as YAML, for a local cluster. `options` are those of `Install`."""
    install = Install(**options)
    return to_yaml(crds(install) + ([] if crds_only else controller_objects(install)))


def to_yaml(objects: list[Json]) -> str:
    return yaml.dump_all(objects, Dumper=_Dumper, sort_keys=False, width=100)
