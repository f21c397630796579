"""What can differ between installs."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from importlib.metadata import version
from itertools import groupby
from typing import Any, Self

from controller.api.job import Kind
from controller.api.schema import Json
from controller.kinds import TRAINJOB, enabled_kinds
from controller.settings import JobSettings, install_name

PRODUCT = "trainwarden"
# On what jobs depend on. Helm, Argo CD and Flux then keep an object that leaves their input.
KEEP = {
    "helm.sh/resource-policy": "keep",
    "argocd.argoproj.io/sync-options": "Prune=false,Delete=false",
    "kustomize.toolkit.fluxcd.io/prune": "disabled",
}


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
    mpijob_version: str = "v2beta1"
    # Flags of `trainwarden run` that an administrator has added to the Deployment.
    more_arguments: tuple[str, ...] = ()
    # The container's requests, where an administrator has changed them.
    requests: Mapping[str, str] = field(default_factory=dict)

    def changed_by(self, flags: Mapping[str, Any]) -> Self:
        """A flag that is None or an empty string changes nothing."""
        return replace(self, **{k: value for k, value in flags.items() if value not in (None, "")})

    @property
    def name(self) -> str:
        return install_name(self.watch_namespace)

    @property
    def labels(self) -> dict[str, str]:
        return {"app.kubernetes.io/name": PRODUCT, "app.kubernetes.io/instance": self.name}

    @property
    def selector(self) -> str:
        return ",".join(map("=".join, self.labels.items()))

    @staticmethod
    def is_default_image(image: str) -> bool:
        """True for that of any release."""
        return re.fullmatch(rf"{PRODUCT}:\d+\.\d+\.\d+", image) is not None

    @property
    def image_reference(self) -> str:
        return self.image or f"{PRODUCT}:{version(PRODUCT)}"

    @property
    def kinds(self) -> list[Kind]:
        return [
            kind
            for kind in enabled_kinds(self.schemes, JobSettings(), trainjob=self.trainjob)
            if kind.name != "MPIJob" or kind.resource.version == self.mpijob_version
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
