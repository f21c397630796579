"""Follows jobs of one namespace until they end or go."""

from collections.abc import Iterable

from controller.api.job import Job, JobObject
from informers import Handler
from trainwarden.jobs.live import Live


class Followed:
    """`job` is its latest version, also once it is gone: a TTL of zero leaves only that."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self.listed = False
        self.deleted = False

    @property
    def gone(self) -> bool:
        """Meaningful once the informers have synced. Read it before `job`."""
        return self.deleted or not self.listed


def follow(live: Live, jobs: Iterable[Job]) -> list[Followed]:
    by_uid = {job.metadata.uid: Followed(job) for job in jobs}

    def update(cached: JobObject, *, deleted: bool = False) -> None:
        if each := by_uid.get(cached.metadata.uid):
            each.job = each.job.kind.parse(cached, live.lookup).as_decided()
            each.listed, each.deleted = True, deleted

    handler = Handler[JobObject](
        on_add=lambda cached, _: update(cached),
        on_update=lambda _, cached: update(cached),
        on_delete=lambda cached: update(cached, deleted=True),
    )
    for resource in {each.job.kind.resource for each in by_uid.values()}:
        names = [each.job.name for each in by_uid.values() if each.job.kind.resource == resource]
        only = {"field_selector": f"metadata.name={names[0]}"} if len(names) == 1 else {}
        live.watch(resource, JobObject, handler, **only)
    return list(by_uid.values())
