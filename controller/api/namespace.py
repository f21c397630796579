"""A cached Namespace, cut down to the defaults that it gives to its jobs."""

from typing import Self

from msgspec import field
from msgspec.structs import replace

from controller.api import labels
from controller.api.objects import Slim


class NamespaceMetadata(Slim, frozen=True):
    name: str
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    annotations: dict[str, str] = field(default_factory=dict)


class Namespace(Slim, frozen=True):
    metadata: NamespaceMetadata

    def trimmed(self) -> Self:
        found = self.metadata.annotations.items()
        ours = {key: text for key, text in found if key.startswith(labels.OUR_PREFIX)}
        return replace(self, metadata=replace(self.metadata, annotations=ours))
