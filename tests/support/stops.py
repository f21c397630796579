"""Pods that have been told to stop, as `decide` sees them."""

from msgspec.structs import replace

from controller.api import labels
from tests.support.observations import condition, stamp

# What the node controller leaves on the pods of a node that has stopped reporting.
LOST = (condition("Ready", "False"), condition("ContainersReady"))


def stop_at(when):
    """The patch that stops a pod."""
    annotations = {labels.STOP_REQUESTED_AT: None if when is None else stamp(when)}
    return {"metadata": {"annotations": annotations}, "spec": {"activeDeadlineSeconds": 1}}


def told(pod, when, deadline=1):
    """The pod after that patch."""
    since = "" if when is None else stamp(when)
    annotations = replace(pod.metadata.annotations, stop_requested_at=since)
    return replace(
        pod,
        metadata=replace(pod.metadata, annotations=annotations),
        spec=replace(pod.spec, active_deadline_seconds=deadline),
    )
