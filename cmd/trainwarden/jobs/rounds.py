"""Tells which of the jobs with the same labels belong to the latest round of a sweep.

Labels are used again from round to round, and only times and names tell the rounds apart. A job
that is left out by mistake could hide a failure, so in doubt it belongs to the round.
"""

from collections.abc import Iterable
from datetime import datetime

from controller.api.job import Job
from controller.api.times import LONG_AGO, NEVER, after

# A script may still be submitting a sweep when its first job has already failed and gone.
SUBMISSION_GAP_SECONDS = 30


def split_rounds(jobs: Iterable[Job]) -> tuple[list[Job], list[Job]]:
    """The latest round's jobs, and the others. Of several with one name, only the last counts.

    A round is over when all its jobs have gone. The next job then begins a new one, unless it has a
    new name and was created just after the job before it.
    """
    earlier: dict[tuple[str, str], Job] = {}
    latest: dict[tuple[str, str], Job] = {}
    last_created = all_gone = LONG_AGO
    for job in sorted(jobs, key=life_of):
        key, (created, deleted) = (job.kind.name, job.name), life_of(job)
        follows_closely = created <= after(last_created, SUBMISSION_GAP_SECONDS)
        # A time of creation is in whole seconds, so the deletion is rounded down too.
        if created >= all_gone.replace(microsecond=0) and (key in latest or not follows_closely):
            earlier |= latest
            latest = {}
        latest[key] = job
        last_created, all_gone = created, max(all_gone, deleted)
    return list(latest.values()), [job for key, job in earlier.items() if key not in latest]


def life_of(job: Job) -> tuple[datetime, datetime]:
    """Its creation and its deletion. As a key, it also orders two runs that began in one second."""
    return job.metadata.creation_timestamp or LONG_AGO, job.up_to(NEVER)
