"""A job as one row of a list: its summary, and what its pods add."""

from collections.abc import Sequence
from datetime import datetime

from msgspec.structs import asdict, replace

from controller.api.job import Job
from controller.api.pod import Pod
from controller.views.summary import JobSummary, summarize
from controller.views.usage import gpus_held


class Row(JobSummary, frozen=True):
    # These two are None if the user may not list pods.
    ready: int | None = None
    gpus: int | None = None
    replicas: int = 0
    queue: str = ""
    nodes: tuple[str, ...] = ()
    duration_seconds: int | None = None

    @property
    def loss_order(self) -> tuple[int, float]:
        """A loss that is not finite comes after all others, and an unknown one last."""
        if self.progress and self.progress.loss is not None:
            return 0, self.progress.loss
        return 1 if self.progress and self.progress.non_finite_loss else 2, 0


def row_of(job: Job, pods: Sequence[Pod] | None, now: datetime) -> Row:
    row = Row(**asdict(summarize(job, now)), replicas=job.total_replicas, queue=job.queue)
    if pods is None:
        return row
    live = [pod for pod in pods if not pod.ended]
    return replace(
        row,
        ready=sum(pod.ready and not pod.terminating for pod in live),
        gpus=gpus_held(job, live, now),
        nodes=tuple(sorted({pod.spec.node_name for pod in live} - {""})),
    )
