"""What can differ between installs."""

from dataclasses import dataclass
from importlib.metadata import version
from itertools import groupby

from controller.api.job import Kind
from controller.api.schema import Json
from controller.kinds import TRAINJOB, enabled_kinds
from controller.settings import JobSettings, install_name

PRODUCT = "trainwarden"


@dataclass(frozen=True, kw_only=True)
class Install:
    # Where the controller runs.
    namespace: str = PRODUCT
    # The one namespace whose jobs it serves; None for all.
    watch_namespace: str | None = None
    image: str | None = None
    replicas: int = 1
    webhook: bool = False
    schemes: tuple[str, ...] = ()
    trainjob: bool = False
    mpijob_versions: tuple[str, ...] = ("v2beta1",)

    @property
    def name(self) -> str:
        return install_name(self.watch_namespace)

    @property
    def labels(self) -> dict[str, str]:
        return {"app.kubernetes.io/name": PRODUCT, "app.kubernetes.io/instance": self.name}

    @property
    def image_reference(self) -> str:
        return self.image or f"{PRODUCT}:{version(PRODUCT)}"

    @property
    def kinds(self) -> list[Kind]:
        return [
            kind
            for kind in enabled_kinds(self.schemes, JobSettings(), trainjob=self.trainjob)
            if kind.name != "MPIJob" or kind.resource.version in self.mpijob_versions
        ]

    @property
    def serves_trainjob(self) -> bool:
        return self.trainjob or TRAINJOB in self.schemes

    @property
    def kinds_by_group(self) -> dict[str, list[Kind]]:
        groups = groupby(self.kinds, lambda kind: kind.resource.group)
        return {group: list(kinds) for group, kinds in groups}

    def object(
        self,
        api_version: str,
        kind: str,
        namespace: str | None,
        suffix: str = "",
        **content: object,
    ) -> Json:
        scope = {"namespace": namespace} if namespace else {}
        metadata = {"name": f"{self.name}{suffix}", **scope, "labels": self.labels}
        return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **content}
