"""Brings the children that Kubeflow's operators left unlabelled into our watch."""

from collections.abc import Iterable

from controller.kube.resources import Resource
from controller.lifecycle.children import attachments
from controller.lifecycle.observation import Observation
from controller.reconcile.child_writer import ChildWriter


def adopt_children(
    seen: Observation, references: Iterable[tuple[Resource, str]], writer: ChildWriter
) -> bool:
    """Returns True if the job has children that the cache has yet to show. Raises KubeError."""
    job, found = seen.job, False
    # A job without a status has no children, unless its operator failed half-way. In that case
    # our create gets a 409, and the child is labelled then.
    if job.status.conditions and not job.status.finished:
        sources = (
            (resource, name)
            for resource, name in references
            if resource in job.kind.child_resources and name not in seen.owned(resource)
        )
        for resource, name in dict.fromkeys((*sources, *attachments.missing(seen))):
            child = writer.find(resource, name)
            if child and child.owner.uid == job.metadata.uid:
                writer.label(resource, child)
                found = True
    return found
