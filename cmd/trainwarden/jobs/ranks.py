"""Finds the replica in which a rank runs, as the job's spec lays the ranks out."""

import re
from collections.abc import Iterable

from controller.api.job import Job
from controller.views.ranks import layout_of
from trainwarden.terminal import NoAnswerError

_RANK = re.compile(r"[0-9]{1,9}")


def replica_of_rank(job: Job, rank: int) -> str:
    """As in `worker-1`."""
    if not (layout := layout_of(job)):
        raise NoAnswerError(f"{job.name} has no fixed ranks; name a replica, as in worker-0")
    for replica, ranks in layout.items():
        if rank in ranks:
            return replica
    last = sum(map(len, layout.values())) - 1
    raise NoAnswerError(f"{job.name} has no rank {rank}: its spec shows ranks 0 to {last}")


def replica_names(job: Job, words: Iterable[str]) -> set[str]:
    """For `chosen`. A number is a rank."""
    return {replica_of_rank(job, int(w)) if _RANK.fullmatch(w) else w.lower() for w in words if w}
