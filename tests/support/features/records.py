"""A job that is half done, and its record of that."""

from tests.support.jobs import pytorch, role
from tests.support.lifecycle import (
    STATE_ANNOTATION,
    becomes,
    counts,
)

ONE_OF_TWO_DONE = {"Worker": {"active": 1, "succeeded": 1}}


def half_done(api, nodes, name="j"):
    job = api.create(pytorch(name, {"Worker": role(2, "Never")}))
    nodes.exit(f"{name}-worker-0")
    becomes(lambda: counts(api, job), ONE_OF_TWO_DONE)
    return job


def record_of(api, job):
    return api.refresh(job)["metadata"].get("annotations", {}).get(STATE_ANNOTATION)
