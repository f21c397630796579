"""The whole install, as YAML."""

from importlib.metadata import version

import yaml

from controller.install.crds import crd
from controller.install.workload import NAME, workload
from controller.kinds import KINDS
from controller.settings import JobSettings


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True


def render(*, crds_only: bool = False, namespace: str = NAME, image: str | None = None) -> str:
    kinds = [kind(JobSettings()) for kind in KINDS]
    documents = [crd(kind) for kind in kinds]
    if not crds_only:
        documents += workload(kinds, namespace, image or f"{NAME}:{version(NAME)}")
    return yaml.dump_all(documents, Dumper=_Dumper, sort_keys=False, width=100)
