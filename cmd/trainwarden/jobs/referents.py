"""Parses many jobs with one list of each resource that they refer to, and no request for each."""

from collections.abc import Callable
from functools import cache

from controller.api import labels
from controller.api.job import Job, JobObject, Kind
from controller.api.objects import Child, cached_as
from controller.kube.errors import ApiError
from controller.kube.resources import Resource
from trainwarden.session import Session


def parse_many(session: Session, kind: Kind, namespace: str | None) -> Callable[[JobObject], Job]:
    """What the user may not list counts as absent. The result raises KubeError."""

    @cache
    def listed(resource: Resource) -> dict[tuple[str, str], Child]:
        is_child = resource in kind.child_resources
        selector = f"{labels.OPERATOR_NAME}={kind.operator_name}" if is_child else ""
        try:
            items = session.each(resource, cached_as(resource), namespace, labelSelector=selector)
            return {(each.metadata.namespace, each.name): each for each in items}
        except ApiError as error:
            if error.code in (403, 404):
                return {}
            raise

    def parse(cached: JobObject) -> Job:
        def lookup(resource: Resource, name: str) -> Child | None:
            home = cached.metadata.namespace if resource.namespaced else ""
            return listed(resource).get((home, name))

        return kind.parse(cached, lookup).as_decided()

    return parse
