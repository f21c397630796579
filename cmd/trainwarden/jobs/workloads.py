"""A job's Workload in Kueue, as a user reads it."""

import json

from controller.api import labels
from controller.api.job import Job
from controller.api.schema import Json
from controller.kube.discovery import served_resources
from controller.kube.resources import WORKLOADS, Resource
from trainwarden.session import Session


def workload_resource(session: Session) -> Resource | None:
    """None without Kueue."""
    served = served_resources(session.client, WORKLOADS[0].group)
    return next((each for each in WORKLOADS if (each.version, each.plural) in served), None)


def workload_of(session: Session, resource: Resource, job: Job) -> Json | None:
    """The latest. Raises ApiError if the user may not list Workloads."""
    selector = f"{labels.KUEUE_JOB_UID}={job.metadata.uid}"
    found = json.loads(session.client.list(resource, job.namespace, label_selector=selector))
    current = (each for each in found["items"] if "deletionTimestamp" not in each["metadata"])
    latest: Json | None = max(
        current, key=lambda each: each["metadata"]["creationTimestamp"], default=None
    )
    return latest
