"""Reads, applies and deletes an install's objects, with a line of output for each change."""

from collections.abc import Iterable
from functools import cache, partial

import click
import msgspec

from controller.api.schema import Json
from controller.install.options import Install
from controller.kube.client import Client
from controller.kube.discovery import resource_of_kind
from controller.kube.errors import ApiError
from controller.kube.resources import Resource
from trainwarden.options import with_cluster
from trainwarden.terminal import NoAnswerError, safe

# Not the controller's own name, or applying would remove what it wrote for its webhook.
_FIELD_MANAGER = "trainwarden-install"

with_cluster_of_install = partial(
    with_cluster,
    namespace_help="Where the controller runs.  [default: where it is installed, else trainwarden]",
)


class Objects:
    """Each method takes a manifest, of which most use only the identity. They raise KubeError."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._resource_of_kind = cache(partial(resource_of_kind, client))

    def read(self, manifest: Json) -> Json | None:
        try:
            found: Json = msgspec.json.decode(self._client.get(*self._place(manifest)))
        except ApiError as error:
            if error.is_not_found:
                return None
            raise
        return found

    def apply(self, manifest: Json) -> None:
        """Takes over the fields that it sets from whoever set them before, and keeps all others."""
        before = self.read(manifest)
        reply = self._client.apply(*self._place(manifest), manifest, take_over_as=_FIELD_MANAGER)
        if before is None:
            say(manifest, "created")
        elif _content(before) != _content(msgspec.json.decode(reply)):
            say(manifest, "updated")

    def delete(self, manifest: Json) -> None:
        try:
            self._client.delete(*self._place(manifest))
        except ApiError as error:
            if not error.is_not_found:
                raise
        else:
            say(manifest, "deleted")

    def owned_by(self, install: Install, manifests: Iterable[Json]) -> list[Json]:
        """Those that exist and have the install's labels, since a name alone proves nothing."""
        return [
            found
            for found in filter(None, map(self.read, manifests))
            if install.labels.items() <= found["metadata"].get("labels", {}).items()
        ]

    def _place(self, manifest: Json) -> tuple[Resource, str | None, str]:
        key, metadata = (manifest["apiVersion"], manifest["kind"]), manifest["metadata"]
        if (resource := self._resource_of_kind(*key)) is None:
            raise NoAnswerError(f"the cluster does not serve {key[1]} in {key[0]}")
        return resource, metadata.get("namespace"), metadata["name"]


def _content(found: Json) -> Json:
    metadata = {key: found["metadata"].get(key) for key in ("labels", "annotations")}
    return found | {"metadata": metadata, "status": None}


def say(manifest: Json, words: str) -> None:
    click.echo(safe(f"{manifest['kind']} {manifest['metadata']['name']} {words}"))
