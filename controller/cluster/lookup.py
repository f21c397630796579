"""Finds what a job refers to by asking the API server, for those who keep no cache."""

import msgspec

from controller.api.job import Lookup
from controller.api.objects import Child, cached_as
from controller.api.schema import DNS_SUBDOMAIN
from controller.kube.client import Client
from controller.kube.errors import ApiError
from controller.kube.resources import Resource


def live_lookup(client: Client, namespace: str) -> Lookup:
    """What the caller may not read counts as absent. The result raises KubeError."""

    def find(resource: Resource, name: str) -> Child | None:
        if not DNS_SUBDOMAIN.fullmatch(name):
            return None
        try:
            # Unthrottled, so that a webhook can answer in time.
            reply = client.request("GET", resource.path(namespace, name), throttled=False)
        except ApiError as error:
            # A group that is not served gives a 404 too.
            if error.code in (403, 404):
                return None
            raise
        return msgspec.json.decode(reply, type=cached_as(resource))

    return find
